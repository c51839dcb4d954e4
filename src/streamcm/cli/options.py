"""Options that several commands share."""

import re
from collections.abc import Callable
from typing import Any

import click

type Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def column(flag: str, name: str, help: str, required: bool = False) -> Decorator:
    return click.option(flag, name, metavar="COL", help=help, required=required)


def as_label(text: str | None, labels: Any = None) -> Any:
    """A typed label: a whole number, unless the labels are text."""
    if text is None or (labels and isinstance(labels[0], str)):
        return text
    words = {"true": 1, "false": 0}
    return int(text) if re.fullmatch(r"-?(0|[1-9]\d*)", text) else words.get(text.lower(), text)


def _label_list(_: Any, __: Any, text: str | None) -> list[Any] | None:
    if text is None:
        return None
    names = [name.strip() for name in text.split(",")]
    labels = [as_label(name) for name in names]
    return labels if all(isinstance(label, int) for label in labels) else names


def _conditions(_: Any, __: Any, pairs: tuple[str, ...]) -> dict[str, list[str | None]]:
    found: dict[str, list[str | None]] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not of the form COL=VALUE.")
        found.setdefault(name, []).append(value or None)
    return found


labels = click.option(
    "--labels", metavar="A,B", callback=_label_list, help="The classes, in order."
)
pos_label = click.option("--pos-label", metavar="L", help="The positive class, if it is not 1.")

outcomes = together(
    column("--true", "y_true", "The true label. An empty cell is unlabelled."),
    column("--pred", "y_pred", "The model's decision."),
    column("--score", "y_score", "The model's score."),
    click.option("--threshold", type=float, metavar="T", help="A score of at least T is an alert."),
    column("--weight", "w", "The sampling weight."),
    labels,
    pos_label,
)

spelling = together(
    click.option(
        "--encoding", default="utf-8", metavar="NAME", help="Of text files, if not UTF-8."
    ),
    click.option(
        "--date-order", type=click.Choice(["dmy", "mdy"]), help="For dates like 01/02/2026."
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="For numbers like 1,234."),
    click.option(
        "--time-unit", type=click.Choice(["s", "ms", "us", "ns"]), help="For epoch times."
    ),
    click.option("--sheet", metavar="NAME", help="Of an xlsx file."),
)

period = together(
    click.option("--start", metavar="TIME", help="Predictions from this time on."),
    click.option("--end", metavar="TIME", help="Predictions before this time."),
    click.option("--last", metavar="7d", help="Predictions of this long before the end, or now."),
    click.option("--as-of", metavar="TIME", help="Only what was known before this time."),
)

where = click.option(
    "--where", metavar="COL=VALUE", multiple=True, callback=_conditions, help="Only this segment."
)
output_format = click.option(
    "--format",
    "style",
    type=click.Choice(["table", "csv", "json"]),
    default="table",
    show_default=True,
)
