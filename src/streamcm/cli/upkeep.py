"""The commands that look after a store: `merge`, `compact`, `prune` and `export`."""

import glob
import os

import click

import streamcm
from streamcm.cli import output
from streamcm.errors import InputError


@click.command()
@click.argument("dest")
@click.argument("sources", metavar="SRC...", nargs=-1, required=True)
@click.option("--replace", is_flag=True, help="Take the place of what they overlap.")
@click.option("--append", is_flag=True, help="Count them beside what they overlap.")
@click.option("--skip-damaged", is_flag=True, help="Leave out damaged files, to recover the rest.")
def merge(dest: str, sources: tuple[str, ...], **choices: bool) -> None:
    """Add stores and snapshot files to a store.

    Merging again changes nothing. If DEST ends in .parquet, it is written as the sum of snapshots.
    """
    paths = list(dict.fromkeys(path for source in sources for path in _expanded(source)))
    # The last sum may lie among the shards.
    paths = [path for path in paths if os.path.realpath(path) != os.path.realpath(dest)] or paths
    with output.progress("Merging"):
        if dest.endswith(".parquet"):
            streamcm.merge(map(streamcm.read_parquet, paths)).to_parquet(dest)
            lines = [f"{dest}: the sum of {len(paths):,} snapshots"]
        else:
            lines = streamcm.Store(dest).merge(*paths, **choices)
    for line in lines:
        output.say(line)


def _expanded(source: str) -> list[str]:
    """A store or a file as it is, a glob's matches, and a plain folder's snapshots."""
    if source.startswith("s3://"):
        return [source]
    if os.path.isdir(source):
        return sorted(glob.glob(os.path.join(glob.escape(source), "*.parquet"))) or [source]
    found = [source] if os.path.exists(source) else sorted(glob.glob(source))
    if not found:
        raise InputError(f"there is no store or file at {source}")
    return found


@click.command()
@click.argument("store")
def compact(store: str) -> None:
    """Fold a store's files into few. Writers compact unasked, so this is never required."""
    with output.progress("Compacting"):
        streamcm.Store(store).compact()
    output.say(f"{store}: compacted")


@click.command()
@click.argument("store")
@click.option("--before", metavar="TIME", help="Only windows before this time.")
def prune(store: str, before: str | None) -> None:
    """Drop the logged ids of final windows. No count changes.

    Labels that come later for those ids stay unmatched.
    """
    with output.progress("Pruning"):
        dropped = streamcm.Store(store).prune(before)
    output.say(f"{store}: dropped {dropped:,} logged rows; no count changed")


@click.command()
@click.argument("store")
@click.option("-o", "--output", "path", required=True, metavar="counts.parquet")
def export(store: str, path: str) -> None:
    """Write a store's totals as one tidy Parquet file."""
    streamcm.Store(store).export(path)
    output.say(f"wrote {path}")
