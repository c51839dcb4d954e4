"""`streamcm demo`."""

from pathlib import Path

import click

import streamcm
from streamcm.cli import output
lazy from streamcm import demo as story


@click.command()
@click.argument("folder", metavar="[DIR]", default="streamcm-demo", type=click.Path(path_type=Path))
def demo(folder: Path) -> None:
    """Catch a hidden fall in recall, on simulated payments."""

    with output.progress("Simulating"):
        store, lines = story.run(folder)
    click.echo("\n".join(lines) + "\n")
    timeline = store.read()
    click.echo(output.metrics_table(timeline.metrics("1w", last="63d").drop_columns(story.MONEY)))
    click.echo("\n" + story.moral(timeline))
    click.echo("\n" + "\n".join(story.signals(timeline)) + "\n")
    streamcm.write_report(store, folder / "report.html")
    output.say(f"The store is {folder / 'fraud.cm'}. Open {folder / 'report.html'} for the report.")
