"""`streamcm metrics`."""

from typing import Any

import click

import streamcm
from streamcm.cli import options, output
lazy from streamcm import Timeline
lazy from streamcm.store.recent import read_period
lazy from streamcm.timeline.query import Query


@click.command()
@click.argument("store")
@click.option("--every", metavar="1d", help="1h, 1d, 1w, 1mo, all... The default is as stored.")
@click.option("--by", metavar="COL", multiple=True, help="Keep this segment apart.")
@click.option("--tz", default="UTC", metavar="ZONE", help="The zone of days, weeks and months.")
@click.option("--rolling", metavar="7d", help="Each row sums this long a time.")
@click.option("--threshold", type=float, metavar="T", help="What if the threshold had been T?")
@click.option("--age", metavar="7d", help="Only labels that came in under this many days.")
@options.period
@options.where
@click.option("--model", metavar="NAME", help="Only this model.")
@options.output_format
def metrics(store: str, style: str, **choices: Any) -> None:
    """Print precision and recall over time."""
    query = Query(**{name: choices[name] for name in ("start", "end", "last", "as_of")})
    timeline = streamcm.Store(store).viewed(
        lambda view: read_period(view, query, choices["rolling"])
    )
    table = timeline.metrics(**choices)
    if style == "table":
        click.echo(output.metrics_table(table, choices["rolling"]))
    else:
        output.write(table, style)
    note_unmatched(timeline)


def note_unmatched(timeline: Timeline) -> None:
    if count := timeline.unmatched_labels:
        output.note(
            f"Unmatched: {count:,} labelled id{'s have' if count > 1 else ' has'} no prediction."
        )
