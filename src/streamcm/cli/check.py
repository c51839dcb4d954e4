"""`streamcm check`."""

import sys
from typing import Any

import click

import streamcm
from streamcm.cli import options, output
from streamcm.cli.metrics import note_unmatched
lazy from streamcm import notify
lazy from streamcm.alarms.bulletin import Bulletin
lazy from streamcm.values import times

_EXIT_CODES = {"ok": 0, "alarm": 1, "insufficient": 3, "warning": 4}


def _baseline(_: Any, __: Any, text: str | None) -> Any:
    if text is None or "=" not in text:
        return tuple(end or None for end in text.split("/")) if text and "/" in text else text
    pairs = (pair.partition("=") for pair in text.split(","))
    try:
        return {name.strip(): float(value) for name, _, value in pairs}
    except ValueError:
        raise click.BadParameter(f"{text!r} is not of the form recall=0.8,precision=0.9.") from None


@click.command(context_settings={"allow_extra_args": True})
@click.argument("store")
@click.option("--min-recall", type=float, metavar="R", help="Alarm when recall is surely under R.")
@click.option("--min-precision", type=float, metavar="P", help="The same for precision.")
@click.option("--max-lag", metavar="6h", help="Insufficient if no prediction came in this long.")
@click.option(
    "--baseline",
    metavar="START[/END]",
    callback=_baseline,
    help="The days that are normal, or levels such as recall=0.8. A START accepts a change.",
)
@click.option(
    "--false-alarms-per-year",
    type=float,
    default=1,
    show_default=True,
    metavar="N",
    help="For the whole check, however often it runs.",
)
@click.option("--as-of", metavar="TIME", help="Only what was known before this time.")
@click.option("--by", metavar="COL", multiple=True, help="Watch only this column's segments.")
@options.where
@click.option("--model", metavar="NAME", help="Only this model.")
@click.option(
    "--notify",
    "urls",
    metavar="URL",
    multiple=True,
    envvar="STREAMCM_NOTIFY",
    show_envvar=True,
    help="Tell this Apprise URL when a warning or an alarm starts, rises or ends.",
)
@click.option("--publish", is_flag=True, help="Leave the verdict in the store, for StoreCollector.")
@click.option(
    "--format", "style", type=click.Choice(["table", "json"]), default="table", show_default=True
)
def check(
    store: str,
    style: str,
    by: tuple[str, ...],
    urls: tuple[str, ...],
    publish: bool,
    **choices: Any,
) -> None:
    """Test whether recall, precision or the alert rate has changed.

    Exits with 0 if all is well, 1 during an alarm, 4 during a warning, and 3 if the data cannot
    tell.
    """
    if click.get_current_context().args:  # click would show them, and they may be secret URLs
        raise click.UsageError("Give one STORE, and put --notify before each URL.")
    if publish and choices["as_of"]:
        raise click.UsageError("--publish is for the present verdict: leave out --as-of.")
    addresses = notify.addresses(urls) if urls else []
    opened, read_at = streamcm.Store(store), times.now()
    verdict, totals = streamcm.check(opened, by=by or None, **choices), opened.totals()
    with output.if_anyone_reads():
        click.echo(verdict.to_json() if style == "json" else str(verdict))
        note_unmatched(totals)
    # In a folder that is still empty, a note would pass for another program's file.
    if (addresses or publish) and opened.viewed(lambda view: view.exists):
        bulletin = Bulletin.of(verdict, totals.by, read_at)
        if addresses:
            lines = list(notify.tell(opened, bulletin, addresses, choices | {"by": by}))
            with output.if_anyone_reads():
                for line in lines:
                    output.note(line)
        if publish:
            bulletin.publish(opened.backend)
    sys.exit(_EXIT_CODES[verdict.status])
