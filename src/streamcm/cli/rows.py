"""`streamcm rows`."""

import datetime as dt
from typing import Any

import click
lazy import pyarrow as pa

import streamcm
from streamcm import text
from streamcm.cli import options, output
lazy from streamcm.values import times


@click.command()
@click.argument("store")
@click.option(
    "--outcome",
    type=click.Choice(["tp", "fp", "fn", "tn", "unlabelled", "unreviewed"]),
    help="fn is missed fraud, fp a false alert, and unreviewed an alert with no label.",
)
@click.option("--id", metavar="ID", help="All the predictions and labels of this payment.")
@click.option("--top", type=int, default=50, show_default=True, metavar="N", help="How many.")
@click.option("--random", is_flag=True, help="A random sample, not the largest amounts.")
@click.option("--threshold", type=float, metavar="T", help="What if the threshold had been T?")
@click.option("--passed-by", metavar="NAME", help="Only where this other model raised no alert.")
@options.period
@options.where
@click.option("--model", metavar="NAME", help="Only this model.")
@options.output_format
def rows(store: str, style: str, **choices: Any) -> None:
    """List logged payments, largest amounts first."""
    source = streamcm.Store(store)
    table = source.rows(**choices)
    if style != "table":
        output.write(table, style)
    elif len(table):
        click.echo(_aligned(table))
    else:
        click.echo("No rows.")
    if choices["id"] is None and len(table) == choices["top"]:
        output.note(f"These are the first {len(table):,}: --top lists more.")
    if (pruned := source.viewed(lambda view: view.head.pruned)) is not None:
        output.note(f"Payments before {times.iso(pruned)} are not listed: their ids are pruned.")


def _aligned(table: pa.Table) -> str:
    """The columns that say something."""
    columns = table.to_pydict()
    presumed = columns.pop("presumed")
    if set(columns["w"]) <= {1, None}:
        del columns["w"]
    cells = {
        name: [_cell(name, value) for value in values]
        for name, values in columns.items()
        if name in ("y_true", "label_time") or any(value is not None for value in values)
    }
    cells["y_true"] = [
        "presumed" if is_presumed else cell
        for cell, is_presumed in zip(cells["y_true"], presumed, strict=True)
    ]
    header = [text.printable(name) for name in cells]
    left = header.index("y_pred" if "y_pred" in cells else "y_true")
    return text.aligned([header, *zip(*cells.values(), strict=True)], left)


def _cell(name: str, value: Any) -> str:
    match value:
        case None:
            return "-"
        case dt.datetime():
            return f"{value:%Y-%m-%dT%H:%M:%SZ}"
        case float():
            return text.count(value) if name == "amount" else f"{value:.6g}"
    return text.printable(value)
