"""The commands that read users' files: `matrix`, `ingest` and `label`."""

import os
from typing import Any

import click
lazy from matplotlib.figure import Figure

import streamcm
from streamcm import text
from streamcm.cli import options, output
from streamcm.errors import InputError
lazy from streamcm import ConfusionMatrix
lazy from streamcm.ingesting import commands
lazy from streamcm.ingesting.input import opened, stated
lazy from streamcm.ingesting.matrices import count_matrix
lazy from streamcm.ingesting.taken import Taken
lazy from streamcm.values.labels import from_option


def _bar(size: int) -> Any:
    return output.progress("Reading", size)


def _say(taken: Taken) -> None:
    for line in taken.lines:
        output.say(options.with_flags(line, click.get_current_context().command))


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
    given = stated(given)
    if (stored := _stored(files, given)) is None:
        if model is not None:
            raise InputError("--model is for a store: choose the rows of a file with --sql")
        cm, notes = _counted(files, threshold, given)
    elif given:
        raise InputError(f"`{next(iter(given))}` is for rows, but {files[0]} holds counts")
    else:
        cm, notes = _summed(stored, files[0], threshold, model)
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


def _stored(files: tuple[str, ...], given: dict[str, Any]) -> Any:
    """What a store or a snapshot holds, or None if the files are rows to count."""
    path = files[0]
    if len(files) > 1:
        return None
    if path.startswith("s3://") or os.path.isfile(os.path.join(path, "settings.json")):
        return streamcm.Store(path).read()
    names_columns = given.keys() & {"y_true", "y_pred", "y_score", "sql"}
    is_snapshot = not names_columns and os.path.isfile(path) and _is_snapshot(path)
    return streamcm.read_parquet(path) if is_snapshot else None


def _summed(
    counts: Any, path: str, threshold: float | None, model: str | None
) -> tuple[ConfusionMatrix, list[str]]:
    if isinstance(counts, streamcm.MultiLabelConfusionMatrix):
        raise InputError(f"{path} holds a matrix for each label: read it with read_parquet")
    if model is not None and not isinstance(counts, streamcm.Timeline):
        raise InputError(f"--model is for a store, but {path} holds no models")
    if isinstance(counts, streamcm.ScoreHistogram):
        if threshold is None:
            raise InputError(f"{path} holds scores, which need a --threshold")
        return counts.at(threshold), []
    if isinstance(counts, streamcm.ConfusionMatrix):
        if threshold is not None:
            raise InputError(f"--threshold is for scores, but {path} holds none")
        return counts, []
    cm, notes = counts.matrix(model=model, threshold=threshold), []
    for row in counts.metrics("all", model=model, threshold=threshold).to_pylist()[:1]:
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
    has_score = "y_score" in given
    if has_score and "y_pred" in given:
        raise InputError("give --pred or --score, not both")
    if has_score != (threshold is not None):
        raise InputError("--score and --threshold go together")
    labels = given.pop("labels", [0, 1] if has_score else None)
    pos_label = from_option(given.pop("pos_label", None), labels)
    if has_score and labels == [0, 1] and isinstance(pos_label, str):
        raise InputError(f"--pos-label is {pos_label!r}: list the classes with --labels")
    empty = streamcm.ConfusionMatrix(labels, pos_label, missing="skip")
    defaults = {"y_true": "y_true"} | ({} if has_score else {"y_pred": "y_pred"})
    with opened(files, defaults | given, labels, progress=_bar) as data:
        cm = count_matrix(empty, data, threshold)
    return cm, [f"{cm.skipped:,} unlabelled rows are left out."] if cm.skipped else []


@click.command()
@click.argument("store")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@options.column("--time", "time", "When the prediction was made.")
@options.outcomes
@click.option("--by", metavar="COL", multiple=True, help="A segment, such as the country.")
@click.option("--every", metavar="1h", help="The length of the stored windows.  [default: 1h]")
@options.column("--amount", "amount", "The money at stake.")
@click.option("--model", metavar="NAME", help="The model's name.")
@options.column("--model-column", "model_column", "The model's name, row by row.")
@click.option("--edges", metavar="0:999:1", help="Bins for scores outside [0, 1].")
@options.column("--id", "id", "Log the rows by id, for `streamcm label` to join later.")
@options.column("--label-time", "label_time", "When the label became known.")
@options.column("--observable", "observable", "False where silence says nothing: blocked payments.")
@click.option("--presume", metavar="L", help="The label that silence stands for.")
@click.option("--matures", metavar="120d", help="How long until a window is final.")
@click.option("--source", metavar="NAME", help="Names a series of exports, for --replace.")
@click.option("--replace", is_flag=True, help="Take the place of earlier files that these overlap.")
@click.option("--append", is_flag=True, help="Count them beside earlier files that they overlap.")
@click.option("--known-at", metavar="TIME", help="With --id: when the export's labels were so.")
@options.spelling
def ingest(store: str, files: tuple[str, ...], **given: Any) -> None:
    """Count Parquet, CSV, JSON Lines or xlsx files into a store.

    A FILE may be a folder, a glob, or - for standard input. Rows that the store holds, from a file
    of any name, never count twice. Settings that are left out come from the store. So do
    the columns of its last ingest, unless --time and --pred or --score are given.
    """
    given["by"] = given["by"] or None
    _say(commands.ingest(store, files, **given, progress=_bar))


@click.command()
@click.argument("store")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@options.column("--id", "id", "The id of the prediction.", required=True)
@options.column("--true", "y_true", "The label.")
@click.option("--value", metavar="L", help="The label of every row, as in a feed of frauds.")
@options.column("--time", "time", "When the label became known.")
@click.option("--known-at", metavar="TIME", help="The same, for all rows.  [default: now]")
@options.labels
@options.spelling
def label(store: str, files: tuple[str, ...], **given: Any) -> None:
    """Add late labels to logged predictions, by their ids.

    They may come in any order, twice, or before their predictions. The latest label wins.
    """
    _say(commands.label(store, files, **given, progress=_bar))
