"""`streamcm compare`."""

import shlex
from typing import Any

import click

import streamcm
from streamcm.cli import options, output
lazy from streamcm.analysis.compare import Comparison


@click.command()
@click.argument("store")
@click.argument("champion")
@click.argument("challenger")
@click.option(
    "--same-alerts", is_flag=True, help="Set the challenger's threshold to the champion's alerts."
)
@options.period
@options.where
@click.option(
    "--format", "style", type=click.Choice(["table", "json"]), default="table", show_default=True
)
def compare(store: str, champion: str, challenger: str, style: str, **choices: Any) -> None:
    """Tell whether the challenger is better, worse or undecided."""
    result = streamcm.compare(store, champion, challenger, **choices)
    if style == "json":
        click.echo(result.to_json())
        return
    click.echo(options.with_flags(str(result), click.get_current_context().command))
    if result.alerts_to_review:
        output.say(f"Label each, fraud or not: {_rows_command(store, result, choices)}")


def _rows_command(store: str, result: Comparison, choices: dict[str, Any]) -> str:
    """What lists the alerts to review."""
    flags = [
        ("outcome", "unreviewed"),
        ("model", result.challenger or ""),
        ("passed-by", result.champion or ""),
        ("threshold", result.threshold),
        ("start", f"{result.start:%Y-%m-%dT%H:%M:%SZ}"),
        ("end", f"{result.end:%Y-%m-%dT%H:%M:%SZ}"),
        ("as-of", choices["as_of"]),
        *(
            ("where", f"{name}={value or ''}")
            for name, values in choices["where"].items()
            for value in values
        ),
        ("top", result.alerts_to_review),
    ]
    words = [
        word for name, value in flags if value is not None for word in (f"--{name}", str(value))
    ]
    return shlex.join(["streamcm", "rows", store, *words, "--random"])
