"""Options that several commands share."""

import json
import re
from collections.abc import Callable
from typing import Any

import click

lazy from streamcm.values.labels import from_list

type Decorator = Callable[[Callable[..., None]], Callable[..., None]]

# The subject of a message, or an argument in backticks.
_ARGUMENT = re.compile(
    r"(?P<subject>^\w+(?= (?:is|has) )|(?<=: )\w+(?= differs,))"
    r'|`(?P<name>[a-z_]+)(?:=(?P<value>"(?:[^"\\]|\\.)*"))?`'
)


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def column(flag: str, name: str, help: str, required: bool = False) -> Decorator:
    return click.option(flag, name, metavar="COL", help=help, required=required)


def with_flags(message: str, command: click.Command) -> str:
    """A message with the command's flags in place of the Python arguments that it names.

    >>> command = click.Command("c", params=[click.Option(["--true", "y_true"])])
    >>> with_flags('y_true is empty: give `y_true="is fraud"`', command)
    '--true is empty: give --true "is fraud"'
    """
    if not _ARGUMENT.search(message):
        return message
    context = click.get_current_context(silent=True)
    others = getattr(context.find_root().command, "commands", {}).values() if context else ()
    flags = {
        param.name: param.opts[0]
        for each in (*others, command)  # a way out may be a flag of another command
        for param in each.params
        if isinstance(param, click.Option)
    }

    def flag(match: re.Match[str]) -> str:
        name, value = match["subject"] or match["name"], match["value"]
        if name not in flags:
            return match[0]
        return flags[name] if value is None else f"{flags[name]} {_shell_word(json.loads(value))}"

    return _ARGUMENT.sub(flag, message)


def _shell_word(text: str) -> str:
    """In double quotes where it needs any, since a query has many single ones."""
    if re.fullmatch(r"[\w.,:/=+-]+", text):
        return text
    return '"' + re.sub(r'["$`\\]', r"\\\g<0>", text).replace("!", "\"'!'\"") + '"'


def _label_list(_: Any, __: Any, text: str | None) -> list[Any] | None:
    return None if text is None else from_list(text.split(","))


def _conditions(_: Any, __: Any, pairs: tuple[str, ...]) -> dict[str, list[str | None]]:
    values: dict[str, list[str | None]] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not of the form COL=VALUE.")
        values.setdefault(name, []).append(value or None)
    return values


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
    click.option("--encoding", metavar="NAME", help="Of text files, if not UTF-8."),
    click.option(
        "--date-order", type=click.Choice(["dmy", "mdy"]), help="For dates like 01/02/2026."
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="For numbers like 1,234."),
    click.option(
        "--time-unit",
        type=click.Choice(["s", "ms", "us", "ns", "ymd", "excel"]),
        help="For times that are numbers.",
    ),
    click.option("--tz", metavar="ZONE", help="Of times that name no zone.  [default: UTC]"),
    click.option("--sheet", metavar="NAME", help="Of an xlsx file."),
    click.option(
        "--sql", metavar="QUERY", help="Read this query's result. In it, the files are 'input'."
    ),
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
