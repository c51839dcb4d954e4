"""Results on standard output, and progress on standard error."""

import contextlib
import datetime as dt
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import click
lazy import pyarrow as pa
lazy from rich.console import Console
lazy from rich.progress import Progress

from streamcm import text
lazy from streamcm.values import export


def say(line: str) -> None:
    click.echo(text.printable(line))


def note(line: str) -> None:
    click.echo(text.printable(line), err=True)


@contextlib.contextmanager
def if_anyone_reads() -> Iterator[None]:
    """A closed pipe, as in `streamcm metrics | head`, ends the block and is no error."""
    try:
        yield
    except BrokenPipeError:
        discard()


def discard() -> None:
    """Send all further output nowhere. Python would fail to flush a closed pipe at exit."""
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextlib.contextmanager
def progress(what: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar, on a terminal only. Yields what advances it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(what, total=total)
        yield lambda amount: bar.advance(task, amount)


def write(table: pa.Table, style: str) -> None:
    """As "csv" or "json". Without `color`, click would strip escape codes out of the data."""
    written = (
        export.as_json(table) if style == "json" else export.as_csv(table, sys.stdout.isatty())
    )
    click.echo(written, color=True)


def _interval(row: dict[str, Any], name: str) -> str:
    if row[name] is None:
        return "-"
    return f"{row[name]:.3f} ({row[f'{name}_low']:.3f}–{row[f'{name}_high']:.3f})"


def metrics_table(table: pa.Table, rolling: str | None = None) -> str:
    """The columns that say something, with each interval beside its value."""
    rows, names = table.to_pylist(), table.column_names
    if not rows:
        return "No rows."
    is_daily = all(row[end].time() == dt.time() for row in rows for end in names[:2])
    pattern, zone = "%Y-%m-%d" if is_daily else "%Y-%m-%d %H:%M", table.schema[0].type.tz

    def has(name: str) -> bool:
        return name in names and any(row[name] for row in rows)

    def shown(name: str, form: Callable[[Any], str]) -> list[str]:
        return [form(row[name]) for row in rows]

    title = f"{rolling} through ({zone})" if rolling else f"from ({zone})"
    columns = {title: shown("window_start", lambda time: time.strftime(pattern))}
    for name in names[2 : names.index("n")]:
        if name != "model" or has(name):
            columns[text.printable(name)] = shown(
                name, lambda v: "(none)" if v is None else text.printable(v)
            )
    left = len(columns)
    for name in ("n", "tp", "fp", "fn", "tn", *filter(has, ["unlabelled"])):
        columns[name] = shown(name, text.count)
    for name in ("precision", "recall"):
        columns[f"{name} (95%)"] = [_interval(row, name) for row in rows]
    is_open = any(row.get("status") == "provisional" for row in rows)
    if "status" in names:
        columns["status"] = shown("status", str)
    if is_open and "recall_expected" in names:
        columns["expected recall"] = [_interval(row, "recall_expected") for row in rows]
        columns["exp. precision"] = shown("precision_expected", text.proportion)
    else:
        columns["f1"] = shown("f1", text.proportion)
    if "reached_age" in names:
        columns["old enough"] = shown("reached_age", lambda reached: "yes" if reached else "no")
    for name in ("money_caught", "money_missed", "money_missed_expected", "money_wrongly_blocked"):
        if name in names and (is_open or not name.endswith("expected")):
            title = name.removeprefix("money_").replace("_expected", " (exp.)").replace("_", " ")
            columns[title] = shown(name, lambda money: "-" if money is None else f"{money:,.0f}")
    lines = [text.aligned([list(columns), *zip(*columns.values(), strict=True)], left)]
    for reason in sorted({row.get("expected_note") or "" for row in rows} - {""}):
        lacking = [row for row in rows if row["expected_note"] == reason]
        what = "values" if all(row["precision_expected"] is None for row in lacking) else "recall"
        lines.append(f"No expected {what}: {reason}.")
    return "\n".join(lines)


def summary_table(table: pa.Table) -> str:
    rows = [
        [
            text.printable(row["label"]),
            text.count(row["support"]),
            *(_interval(row, name) for name in ("precision", "recall")),
            text.proportion(row["f1"]),
        ]
        for row in table.to_pylist()
    ]
    return text.aligned([["label", "support", "precision (95%)", "recall (95%)", "f1"], *rows])
