"""The commands that read users' files: `matrix`, `ingest` and `label`."""

import os
from typing import Any
lazy from decimal import Decimal

import click
lazy from matplotlib.figure import Figure

import streamcm
from streamcm import text
from streamcm.cli import options, output
from streamcm.errors import InputError
lazy from streamcm import ConfusionMatrix, limits
lazy from streamcm.ingesting import commands
lazy from streamcm.ingesting.matrices import count_matrix
lazy from streamcm.ingesting.taken import Taken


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
    names = {name: given.pop(name) for name in ("y_true", "y_pred", "y_score", "w")}
    with commands.opened(files, names, given, labels, progress=_bar) as data:
        cm = count_matrix(empty, data, threshold)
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
@click.option("--model", metavar="NAME", help="The model's name.")
@options.column("--model-column", "model_column", "The model's name, row by row.")
@click.option("--edges", metavar="0:999:1", callback=_edges, help="Bins for scores outside [0, 1].")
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
    of any name, never count twice. Settings that are left out come from the store.
    """
    labels = given["labels"] or streamcm.Store(store).template().labels
    given |= {name: options.as_label(given[name], labels) for name in ("pos_label", "presume")}
    given["by"] = given["by"] or None
    _say(commands.ingest(store, files, **given, progress=_bar))


@click.command()
@click.argument("store")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@options.column("--id", "id", "The id of the prediction.", required=True)
@options.column("--true", "y_true", "The label.", required=True)
@options.column("--time", "time", "When the label became known.")
@click.option("--known-at", metavar="TIME", help="The same, for all rows.  [default: now]")
@options.labels
@options.spelling
def label(store: str, files: tuple[str, ...], **given: Any) -> None:
    """Add late labels to the predictions that were logged with the same ids.

    They may come in any order, twice, or before their predictions. The latest label wins.
    """
    _say(commands.label(store, files, **given, progress=_bar))
