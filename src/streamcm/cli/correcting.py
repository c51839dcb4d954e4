"""The commands that show and correct a store: `info`, `delete`, `forget` and `alter`."""

import sys
from typing import Any

import click
lazy import pyarrow as pa

import streamcm
from streamcm.cli import options, output
from streamcm.errors import InputError
from streamcm.text import several
lazy from streamcm.ingesting.input import opened, stated
lazy from streamcm.values.ids import as_ids
lazy from streamcm.values.labels import from_option

_yes = click.option("--yes", is_flag=True, help="Do not ask. Without a terminal, it is needed.")


def _confirm(what: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise InputError(f"this would {what}, and there is no terminal to ask at: pass --yes")
    if not click.confirm(f"This will {what}, for good. Go on?", err=True):
        raise InputError("nothing was changed")


@click.command()
@click.argument("store")
@click.option(
    "--format", "style", type=click.Choice(["table", "json"]), default="table", show_default=True
)
def info(store: str, style: str) -> None:
    """Show a store's settings, models, sources, size and freshness."""
    about = streamcm.Store(store).info()
    click.echo(about.to_json() if style == "json" else str(about))


@click.command()
@click.argument("store")
@click.option("--start", metavar="TIME", required=True, help="Predictions from this time on.")
@click.option("--end", metavar="TIME", required=True, help="Predictions before this time.")
@click.option("--model", metavar="NAME", help="Only this model.")
@options.where
@_yes
def delete(store: str, yes: bool, **choices: Any) -> None:
    """Take a period's predictions out of a store.

    The right data can then be ingested. Merging a store again does not bring them back.
    """
    target = streamcm.Store(store)
    if not (rows := target.delete(**choices, dry_run=True)):
        output.say(f"{store}: no prediction matches; nothing changed")
        return
    only = [f" of model {choices['model']}"] * (choices["model"] is not None)
    only += [
        f" where {name} is {' or '.join(map(str, values))}"
        for name, values in choices["where"].items()
    ]
    what = f"predictions{''.join(only)} from {choices['start']} to {choices['end']}"
    _confirm(f"delete {rows:,} {what}", yes)
    output.say(f"{store}: deleted {target.delete(**choices):,} {what}")


@click.command()
@click.argument("store")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@options.column("--id", "id", "The ids to erase.", required=True)
@_yes
@options.spelling
def forget(store: str, files: tuple[str, ...], id: str, yes: bool, **spelling: Any) -> None:
    """Erase the ids that some files list from every file of a store. The counts stay."""
    with opened(files, stated({"id": id, **spelling}), None) as given:
        parts = [
            ids for _, batches in given.scan(lambda batch: as_ids(batch["id"])) for ids in batches
        ]
    target, ids = streamcm.Store(store), pa.chunked_array(parts, pa.string()).unique()
    held = target.forget(ids, dry_run=True)
    _confirm(
        f"erase {several(len(ids), 'id')}, of which the store has {held.ids:,} "
        f"in {several(held.rows, 'logged row')}",
        yes,
    )
    gone = target.forget(ids)
    output.say(
        f"{store}: erased {gone.ids:,} of {several(len(ids), 'id')} "
        f"from {several(gone.rows, 'logged row')}; no count changed"
    )


@click.command()
@click.argument("store")
@click.option("--add-by", metavar="COL", multiple=True, help="A new segment, null in older rows.")
@click.option("--matures", metavar="180d", help="How long until a window is final.")
@click.option("--presume", metavar="L", help="The label that silence stands for.")
@click.option("--keep-ids", metavar="150d", help="Prune ids unasked after this long, or 'forever'.")
def alter(store: str, presume: str | None, **choices: Any) -> None:
    """Change a store's settings. Writers that have the earlier ones go on working."""
    if presume is None and not any(choices.values()):
        raise InputError("give --add-by, --matures, --presume or --keep-ids")
    target = streamcm.Store(store)
    changed = target.alter(presume=from_option(presume, target.template().labels), **choices)
    output.say(f"{store}: {'altered' if changed else 'it has these settings; nothing changed'}")
