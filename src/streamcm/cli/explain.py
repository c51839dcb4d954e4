"""`streamcm explain`."""

import itertools
from collections.abc import Iterator
from typing import Any

import click

import streamcm
from streamcm.cli import options, output
lazy from streamcm.causes import wording
lazy from streamcm.causes.parts import METRICS


@click.command()
@click.argument("store")
@click.option("--since", metavar="TIME", help="Explain the time from here on.")
@click.option(
    "--baseline", metavar="START[/END]", help="Against this period.  [default: the 56 days before]"
)
@click.option(
    "--metric",
    type=click.Choice(["recall", "precision", "alerts", "money_missed"]),
    help="Only this one.",
)
@options.period
@click.option("--by", metavar="COL", multiple=True, help="Search only this column's segments.")
@options.where
@click.option("--model", metavar="NAME", help="Only this model, and the one that it replaced.")
@click.option("--label", metavar="L", help="The class to explain, if there are more than two.")
@options.output_format
def explain(
    store: str, style: str, baseline: str | None, by: tuple[str, ...], **choices: Any
) -> None:
    """Say what changed, and in which segments.

    With no period it explains the gravest ongoing alarm or warning, or else the last 7 days.
    """
    table = streamcm.explain(
        streamcm.Store(store),
        baseline=baseline and [end or None for end in baseline.split("/")],
        by=by or None,
        **choices,
    )
    if style != "table":
        return output.write(table, style)
    for at, (_, rows) in enumerate(itertools.groupby(table.to_pylist(), lambda row: row["model"])):
        for line in [""] * (at > 0) + list(_lines(list(rows))):
            output.say(line)
    return None


def _lines(rows: list[dict[str, Any]]) -> Iterator[str]:
    """Of one model. What concerns every metric comes first."""
    first = rows[0]
    model = "" if first["model"] is None else f"Model {first['model']}: "
    baseline = wording.period(first["baseline_start"], first["baseline_end"])
    yield f"{model}{wording.period(first['start'], first['end'])}, against {baseline}."
    yield from (row["message"] for row in rows if row["metric"] is None)
    for name in dict.fromkeys(row["metric"] for row in rows if row["metric"]):
        metric, parts = METRICS[name], [row for row in rows if row["metric"] == name]
        whole = parts[0]
        yield ""
        if whole["cause"] == "unknown":
            yield whole["message"]
            continue
        yield wording.whole(
            metric, whole["metric_before"], whole["metric_after"], whole["provisional"],
            whole["beyond_chance"],
        )  # fmt: skip
        if len(parts) == 1:
            yield from ["  No segment stands out."] * whole["beyond_chance"]
        elif whole["beyond_chance"] or any(row["segment"] for row in parts):
            sizes = [wording.part(metric, row["change"]) for row in parts]
            for size, row in zip(sizes, parts, strict=True):
                yield f"  {size:>{max(map(len, sizes))}}  {row['message']}"
