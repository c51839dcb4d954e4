"""`streamcm report` and `streamcm serve`."""

import contextlib
from pathlib import Path
from typing import Any

import click

import streamcm
from streamcm.cli import options, output
from streamcm.cli.check import check
from streamcm.cli.metrics import note_unmatched
lazy from streamcm.report import render, write_report
lazy from streamcm.report.server import Server
lazy from streamcm.timeline.query import Query

_RULES = ("min_recall", "min_precision", "max_lag", "baseline", "false_alarms_per_year")

_page = options.together(
    options.period,
    options.where,
    click.option("--model", metavar="NAME", help="Only this model."),
    click.option("--every", metavar="1d", help="The charts' periods. The default suits the span."),
    click.option("--tz", default="UTC", metavar="ZONE", help="The zone of days, weeks and months."),
    click.option("--title", metavar="TEXT", help="The heading."),
    click.option("--currency", metavar="EUR", help="The unit of the amounts."),
)


@click.command()
@click.argument("store")
@click.option(
    "-o",
    "--output",
    "path",
    default="report.html",
    show_default=True,
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="The file to write, or - for standard output.",
)
@_page
def report(store: str, path: Path, **choices: Any) -> None:
    """Write a report as one HTML file that works offline."""
    opened = streamcm.Store(store)
    if str(path) == "-":
        click.echo(render(opened, **choices).encode(), nl=False)
    else:
        write_report(opened, path, **choices)
        output.say(f"Wrote {path}.")
    note_unmatched(opened.totals())


@click.command()
@click.argument("store")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 is any."
)
@click.option("--by", metavar="COL", multiple=True, help="Keep this segment apart in /metrics.")
@click.option("--ids", is_flag=True, help="Show the ids of the payments that the page lists.")
@_page
def serve(store: str, host: str, port: int, by: tuple[str, ...], ids: bool, **choices: Any) -> None:
    """Serve the live report, and /metrics for Prometheus. It is read-only and has no login."""
    opened = streamcm.Store(store)
    try:
        # A bad option is refused now, not at each visit.
        render(opened, **choices)
        totals = opened.totals()
        for name in by if totals.n else ():
            totals.select(Query()).key(name)
    except OSError as error:
        output.note(f"The store cannot be read yet: {error}")
    with (
        Server(opened, host, port, by, choices | {"ids": ids}) as server,
        contextlib.suppress(KeyboardInterrupt),
    ):
        output.say(f"Serving {store} at {server.url} until Ctrl-C.")
        if not server.is_local:
            output.note("There is no login: whoever can reach this address can read the report.")
        server.serve_forever()


# The verdict takes the settings of `streamcm check`, so that the two agree.
for _command in (report, serve):
    _command.params += [param for param in check.params if param.name in _RULES]
