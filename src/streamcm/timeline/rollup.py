"""From cells to the metrics table: sum first, and divide last."""

from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.counts import formulas, kernel
from streamcm.counts.cells import Cells
from streamcm.counts.formulas import Counts
from streamcm.counts.kernel import Columns, add_up
from streamcm.counts.schema import MEASURES, SEGMENT, SILENT
from streamcm.errors import InputError
from streamcm.matrix.per_class import class_columns, to_table
from streamcm.timeline import expected
from streamcm.timeline.selection import Selection
from streamcm.timeline.settings import Settings, column_name, segment_names
from streamcm.values import periods, times
from streamcm.values.codebook import label_array
from streamcm.values.columns import Array


def metrics(
    selection: Selection,
    every: Any,
    by: Any,
    tz: Any,
    rolling: Any,
    threshold: Any,
    confidence: float,
) -> pa.Table:
    settings, codebooks = selection.settings, selection.codebooks
    keys = ["model", *map(selection.key, segment_names(by))]
    known = selection.decisions(threshold, keys)
    is_late = selection.has_late_labels
    # A rolling sum looks back past the start.
    start = selection.start if rolling is None else None
    cells = selection.young(selection.in_range(known, start))

    windows, of_cell = kernel.distinct({"window": cells["window"]})
    spans = periods.periods(
        windows["window"] * settings.step, settings.step, every, periods.zone(tz), rolling
    )
    ranks = {key: codebooks[key].ranks() for key in keys}
    placed = {"period": spans.of_window.take(of_cell)} | {k: ranks[k].take(cells[k]) for k in keys}
    rows, row = kernel.distinct(placed)
    size = len(rows["period"])
    sums = sums_by_row(cells.replace({"row": row}), size, settings)

    outlook = None
    if is_late and len(settings.labels) == 2:
        outlook = expected.Outlook(known, keys, selection)
        sums |= outlook.sums(cells, row, size)
    if rolling is not None and size:
        rows, sums = _rolled(rows, sums, spans)
        if selection.start is not None:
            shown = spans.end[rows["period"]] > selection.start * settings.step
            rows, sums = ({k: v[shown] for k, v in part.items()} for part in (rows, sums))

    end = spans.end[rows["period"]]
    codes = {key: np.argsort(ranks[key])[rows[key]] for key in keys}
    columns: dict[str, Any] = {
        "window_start": times.to_arrow(spans.start[rows["period"]], _zone_name(tz)),
        "window_end": times.to_arrow(end, _zone_name(tz)),
        **{k: codebooks[k].decode(codes[k]).cast(pa.string()) for k in keys},
    }
    if selection.end is not None:
        end = np.minimum(end, selection.end * settings.step)
    late: dict[str, Any] = {}
    if is_late:
        final = sums["unlabelled"] == 0
        if settings.matures is not None:
            final = end + settings.matures <= selection.reached
        late["status"] = pa.array(["provisional", "final"]).take(final.astype(np.int8))
        if outlook is not None:
            late |= outlook.columns(sums, codes["model"], final, confidence)
    if selection.age is not None:
        late["reached_age"] = end + selection.age * times.DAY <= selection.reached

    if len(settings.labels) == 2:
        return _table(columns | figures(sums, confidence) | late)
    classes = len(settings.labels)
    each = np.repeat(np.arange(len(end)), classes)
    flat = {k: v.ravel() if v.ndim == 2 else v[each] for k, v in sums.items()}
    columns = {name: column.take(each) for name, column in columns.items()}
    columns["label"] = label_array(settings.labels).take(np.tile(np.arange(classes), len(end)))
    return _table(columns | figures(flat, confidence) | {k: v.take(each) for k, v in late.items()})


def _table(columns: dict[str, Any]) -> pa.Table:
    """With each segment's key as its name, unless a result column has that."""
    named: dict[str, Any] = {}
    for key, values in columns.items():
        is_segment = key.startswith(SEGMENT)
        named[column_name(key.removeprefix(SEGMENT), [*columns, *named]) if is_segment else key] = (
            values
        )
    return to_table(named)


def _zone_name(tz: Any) -> str:
    return getattr(periods.zone(tz), "key", "UTC")


def sums_by_row(cells: Cells, size: int, settings: Settings) -> Columns:
    """All that a row of the table is computed from. With many classes, each has a column."""
    measures = [name for name in MEASURES if name in cells or name == "w"]
    cells = cells.net(["row", "truth", "pred"])
    row, truth, pred = cells["row"].astype(np.intp), cells["truth"], cells["pred"]
    presumed = (truth == SILENT) & (settings.presume is not None)
    sums = {
        "n": add_up(row, cells["n"], size),
        "unlabelled": add_up(row, cells["n"] * ((truth < 0) & ~presumed), size),
        "presumed": add_up(row, cells["n"] * presumed, size),
        "weight": add_up(row, cells["w"], size),
    }
    classes, truth = len(settings.labels), settings.presuming(cells)["truth"]
    if size * classes > 50_000_000:
        raise InputError(f"that would be {size * classes:,} rows: ask for longer periods")

    def by_class(values: Array, label: Array) -> Array:
        if classes == 2:
            return add_up(row, values * (label == settings.positive), size)
        return add_up(row * classes + np.maximum(label, 0), values, size * classes).reshape(
            size, classes
        )

    sums["alerts"] = by_class(cells["w"], pred)
    right, wrong = truth == pred, (truth >= 0) & (truth != pred)
    for name in measures:
        values = cells[name]
        tp, fp, fn = (
            by_class(values * is_, label)
            for is_, label in ((right, pred), (wrong, pred), (wrong, truth))
        )
        total = add_up(row, values * (truth >= 0), size)
        counts = Counts.from_total(tp, fp, fn, total if classes == 2 else total[:, None])
        sums |= {f"{name}:{part}": value for part, value in counts._asdict().items()}
    return sums


def figures(sums: Columns, confidence: float) -> dict[str, Any]:
    def counts(name: str) -> Counts:
        return Counts(*(sums[f"{name}:{part}"] for part in Counts._fields))

    ratios = class_columns(counts("w"), counts("w2" if "w2:tp" in sums else "w"), confidence)
    columns = {"n": sums["n"], **{part: ratios.pop(part) for part in Counts._fields}}
    columns |= {"unlabelled": sums["unlabelled"], "presumed": sums["presumed"], **ratios}
    columns |= {
        "alerts": sums["alerts"],
        "alert_rate": formulas.ratio(sums["alerts"], sums["weight"]),
    }
    if "amount:tp" in sums:
        money = counts("amount")
        columns |= {"money_caught": money.tp, "money_missed": money.fn}
        columns |= {
            "money_wrongly_blocked": money.fp,
            "money_recall": formulas.share(money.tp, money.fn),
        }
    return columns


def _rolled(rows: Columns, sums: Columns, spans: periods.Periods) -> tuple[Columns, Columns]:
    """Trailing sums for each model and segment, in every period that has any behind it."""
    count = len(spans.start)
    groups, group = kernel.distinct({key: rows[key] for key in rows if key != "period"})
    place = group * count + rows["period"]
    order = np.argsort(place)
    place, group, period = place[order], group[order], rows["period"][order]
    # A row is the latest of its group until the next one, or until it is out of reach.
    reach = group * count + np.searchsorted(spans.trailing, spans.start, "right")[period]
    repeats = np.minimum(reach, np.append(place[1:], reach[-1])) - place
    last = np.repeat(np.arange(len(place)), repeats)
    period = period[last] + np.arange(len(last)) - np.repeat(np.cumsum(repeats) - repeats, repeats)
    oldest = np.searchsorted(spans.start, spans.trailing)[period]
    first = np.searchsorted(place, group[last] * count + oldest)
    back = np.lexsort((group[last], period))
    first, last = first[back], last[back]

    def trailing(values: Array) -> Array:
        def between(values: Array) -> Array:
            running = np.cumsum(np.insert(values, 0, 0, 0), 0)
            return np.asarray(running[last + 1] - running[first])

        values = values[order]
        if values.dtype.kind != "f":
            return between(values)
        # A running total of floats would leak the rounding of large sums into small ones, so
        # the bulk of each value is summed exactly, as a whole number.
        unit = 2.0 ** (np.ceil(np.log2(np.abs(values).sum() + 1e-30)) - 61)
        whole = np.rint(values / unit)
        return np.asarray(between(whole.astype(np.int64)) * unit + between(values - whole * unit))

    found = {"period": period[back]} | {key: codes[group[last]] for key, codes in groups.items()}
    return found, {name: trailing(values) for name, values in sums.items()}
