"""The commands that read users' files: `matrix`, `ingest` and `label`."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any
lazy from decimal import Decimal

import click
lazy from matplotlib.figure import Figure

import streamcm
from streamcm import text
from streamcm.cli import options, output
from streamcm.errors import InputError
lazy from streamcm import ConfusionMatrix, Store, limits, readers
lazy from streamcm.ingesting import count_files, count_matrix, log_files
lazy from streamcm.store.journal import Journal

_SPELLING = ("encoding", "date_order", "decimal", "time_unit", "tz", "sheet", "sql")


@contextlib.contextmanager
def _reading(
    files: tuple[str, ...], given: dict[str, Any], labels: Any
) -> Iterator[dict[str, Any]]:
    """The arguments of the functions in `ingest`. What is left in `given` names columns."""

    spelling = {name: given.pop(name) for name in _SPELLING}
    chosen = readers.Options(**spelling, labels=tuple(labels) if labels else None)
    with (
        readers.sources(files, chosen) as sources,
        output.progress("Reading", sum(source.size for source in sources)) as advance,
    ):
        yield {"sources": sources, "names": given, "options": chosen, "advance": advance}


@click.command()
@click.argument("files", metavar="FILE...|STORE", nargs=-1, required=True)
@options.outcomes
@click.option("--model", metavar="NAME", help="Of a store that has several.")
@click.option("--normalize", type=click.Choice(["true", "pred", "all"]), help="Show shares.")
@click.option("--plot", metavar="OUT.png", help="Also draw a heatmap.")
@options.output_format
@options.spelling
def matrix(
    files: tuple[str, ...], threshold: float | None, model: str | None, normalize: str | None,
    plot: str | None, style: str, **given: Any,
) -> None:  # fmt: skip
    """Print the confusion matrix of files, a snapshot or a store.

    The columns of a file default to y_true and y_pred.
    """
    cm, notes = _stored(files, threshold, model, given) or _counted(files, threshold, given)
    if plot:
        side = 3.5 + 0.4 * min(len(cm.labels), 20)
        figure = Figure(figsize=(side + 1.2, side), layout="constrained")
        cm.plot(normalize=normalize, ax=figure.subplots())
        try:
            figure.savefig(plot, dpi=150)
        except ValueError as error:
            raise InputError(f"--plot {plot}: {error}") from None
    if style == "table":
        parts = [cm.to_text(normalize=normalize), output.summary_table(cm.summary())]
        overall = {"accuracy": cm.accuracy(), "macro F1": cm.f1("macro"), "MCC": cm.mcc()}
        parts.append(", ".join(f"{name} {text.proportion(x)}" for name, x in overall.items()))
        click.echo("\n\n".join(parts + notes))
    else:
        output.write(cm.to_arrow(), style)
        for line in notes:
            output.note(line)


def _stored(
    files: tuple[str, ...], threshold: float | None, model: str | None, given: dict[str, Any]
) -> tuple[ConfusionMatrix, list[str]] | None:
    path = files[0]
    if len(files) > 1 or any(given[name] for name in ("y_true", "y_pred", "y_score")):
        return None
    if path.startswith("s3://") or os.path.isfile(os.path.join(path, "settings.json")):
        found = streamcm.Store(path).read()
    elif os.path.isfile(path) and _is_snapshot(path):
        found = streamcm.read_parquet(path)
    else:
        return None
    if isinstance(found, streamcm.ScoreHistogram):
        if threshold is None:
            raise InputError(f"{path} holds scores, which need a --threshold")
        return found.at(threshold), []
    if isinstance(found, streamcm.MultiLabelConfusionMatrix):
        raise InputError(f"{path} holds a matrix for each label: read it with read_parquet")
    if not isinstance(found, streamcm.Timeline):
        return found, []
    cm, notes = found.matrix(model=model, threshold=threshold), []
    for row in found.metrics("all", model=model, threshold=threshold).to_pylist()[:1]:
        if row["unlabelled"]:
            notes.append(f"{row['unlabelled']:,} unlabelled rows are left out.")
        if row.get("status") == "provisional":
            why = row.get("expected_note") or "there are more than two classes"
            value = row.get("recall_expected")
            outlook = f"not known ({why})" if value is None else text.proportion(value)
            notes.append(f"Provisional: labels are still arriving. Expected recall: {outlook}.")
    return cm, notes


def _is_snapshot(path: str) -> bool:
    with open(path, "rb") as file:
        file.seek(max(os.path.getsize(path) - 65536, 0))
        return b"streamcm-crc32:" in file.read()


def _counted(
    files: tuple[str, ...], threshold: float | None, given: dict[str, Any]
) -> tuple[ConfusionMatrix, list[str]]:

    if given["y_pred"] and given["y_score"]:
        raise InputError("give --pred or --score, not both")
    if bool(given["y_score"]) != (threshold is not None):
        raise InputError("--score and --threshold go together")
    given["y_true"] = given["y_true"] or "y_true"
    given["y_pred"] = None if given["y_score"] else given["y_pred"] or "y_pred"
    labels = given.pop("labels")
    empty = streamcm.ConfusionMatrix(
        labels, options.as_label(given.pop("pos_label"), labels), missing="skip"
    )
    with _reading(files, given, labels) as reading:
        cm = count_matrix(empty, threshold=threshold, **reading)
    return cm, [f"{cm.skipped:,} unlabelled rows are left out."] if cm.skipped else []


def _edges(_: Any, __: Any, value: str | None) -> list[float] | None:

    if value is None:
        return None
    try:
        low, high, step = map(Decimal, value.split(":"))
        count = int((high - low) / step) + 1
    except ArithmeticError, ValueError:
        raise click.BadParameter(f"{value!r} is not of the form LOW:HIGH:STEP.") from None
    return [float(low + i * step) for i in range(min(count, limits.EDGES + 1))]


@click.command()
@click.argument("store")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@options.column("--time", "time", "When the prediction was made.", required=True)
@options.outcomes
@click.option("--by", metavar="COL", multiple=True, help="A segment, such as the country.")
@click.option("--every", metavar="1h", help="The length of the stored windows.  [default: 1h]")
@options.column("--amount", "amount", "The money at stake.")
@click.option("--model", "name", metavar="NAME", help="The model's name.")
@options.column("--model-column", "model", "The model's name, row by row.")
@click.option("--edges", metavar="0:999:1", callback=_edges, help="Bins for scores outside [0, 1].")
@options.column("--id", "id", "Log the rows by id, for `streamcm label` to join later.")
@options.column("--label-time", "label_time", "When the label became known.")
@options.column("--observable", "observable", "False where silence says nothing: blocked payments.")
@click.option("--presume", metavar="L", help="The label that silence stands for.")
@click.option("--matures", metavar="120d", help="How long until a window is final.")
@click.option("--replace", is_flag=True, help="A changed file takes the place of its old content.")
@click.option("--append", is_flag=True, help="A changed file is counted beside its old content.")
@options.spelling
def ingest(
    store: str, files: tuple[str, ...], name: str | None, replace: bool, append: bool, **given: Any
) -> None:
    """Count Parquet, CSV, JSON Lines or xlsx files into a store.

    A FILE may be a folder, a glob, or - for standard input. Content that the store has taken,
    under any name, changes nothing. Settings that are left out come from the store.
    """

    if replace and (append or given["id"]):
        other = "--append" if append else "--id, where the earliest row counts"
        raise InputError(f"--replace does not go with {other}")
    if not given["y_pred"] and not given["y_score"]:
        raise InputError("give --pred, or --score with --threshold")
    if given["threshold"] is not None and not given["y_score"]:
        raise InputError("--threshold needs --score")
    if given["label_time"] and not given["y_true"]:
        raise InputError("--label-time needs --true")
    target = streamcm.Store(store)
    chosen = {key: given.pop(key) or None for key in ("every", "by", "labels", "edges", "matures")}
    labels = chosen["labels"] or target.template().labels
    chosen |= {key: options.as_label(given.pop(key), labels) for key in ("pos_label", "presume")}
    template = target.template(given.pop("threshold"), name, **chosen)
    if len(template.labels) == 2 and template.pos_label is None:
        raise InputError(f"which of {template.labels} is positive? Give --pos-label")
    if not given["y_pred"] and template.threshold is None:
        raise InputError("--score needs --threshold, which has no default")
    with _reading(files, given, template.labels) as reading:
        if not given["id"]:
            lines = count_files(target, template, replace=replace, append=append, **reading)
        else:
            journal = log_files(template, **reading)
    if given["id"]:
        lines = [
            _log(target, journal, "predictions and labels" if given["y_true"] else "predictions")
        ]
        target.register(template)
        lines += _unmatched(target, None)
    for line in lines:
        output.say(line)


@click.command()
@click.argument("store")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@options.column("--id", "id", "The id of the prediction.", required=True)
@options.column("--true", "y_true", "The label.", required=True)
@options.column("--time", "time", "When the label became known.", required=True)
@options.labels
@options.spelling
def label(store: str, files: tuple[str, ...], labels: Any, **given: Any) -> None:
    """Add late labels to the predictions that were logged with the same ids.

    They may come in any order, twice, or before their predictions. The latest label wins.
    """

    target = streamcm.Store(store)
    template = target.template(labels=labels)
    with _reading(files, given, template.labels) as reading:
        journal = log_files(template, **reading)
    for line in (_log(target, journal, "labels"), *_unmatched(target, journal)):
        output.say(line)


def _log(store: Store, journal: Journal, what: str) -> str:
    with output.progress("Joining"):
        is_new = store._log_if_new(journal)
    return (
        f"took {journal.size:,} {what}"
        if is_new
        else f"{journal.size:,} {what} already taken; nothing changed"
    )


def _unmatched(store: Store, journal: Journal | None) -> list[str]:
    count, examples = store._unmatched_summary(journal)
    such_as = f", such as {', '.join(map(repr, examples))}" if examples else ""
    if not count:
        return [] if journal is None else ["unmatched: 0"]
    return [f"unmatched: {count:,} labelled ids have no prediction so far{such_as}"]
