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
from streamcm.outlook import variation
from streamcm.outlook.ledger import ENOUGH, divided
from streamcm.timeline import expected
from streamcm.timeline.history import history_needed, horizon
from streamcm.timeline.selection import Selection
from streamcm.timeline.settings import Settings, column_name, segment_names
from streamcm.values import periods, times
from streamcm.values.codebook import label_array
from streamcm.values.columns import Array, looked_up

_BLOCKS = 60  # from which a dispersion is learnt


def metrics(
    selection: Selection,
    every: Any,
    by: Any,
    tz: Any,
    rolling: Any,
    threshold: Any,
    confidence: float,
    expectation: expected.Expectation | None = None,
) -> pa.Table:
    """Tables that differ only in their range may share an `expectation`, which is dear to learn."""
    settings, codebooks = selection.settings, selection.codebooks
    keys = ["model", *map(selection.key, segment_names(by))]
    is_late = selection.has_late_labels
    # A rolling sum looks back past the start.
    start = selection.start if rolling is None else None
    learnt_from = (
        start and min(start, selection.now) - history_needed(settings, is_late) // settings.step
    )
    known = selection.decisions(threshold, keys, learnt_from)
    shown = selection.is_in_range(known, start)
    cells = known.where(shown)

    windows, of_cell = kernel.distinct({"window": cells["window"]})
    spans = periods.periods(
        windows["window"] * settings.step, settings.step, every, times.zone(tz), rolling
    )
    ranks = {key: codebooks[key].ranks() for key in keys}
    placed = {"period": spans.of_window.take(of_cell)} | {
        k: looked_up(ranks[k], cells[k]) for k in keys
    }
    rows, row = kernel.distinct(placed)
    size = len(rows["period"])
    sums = sums_by_row(selection.young(cells.replace({"row": row})), size, settings)
    sums |= _dispersions(selection.in_range(known, None), settings, rows, ranks, sums["n"])

    if is_late and len(settings.labels) == 2:
        expectation = expectation or expected.Expectation(selection, keys[1:])
        row_of_known = np.full(len(known), size)
        row_of_known[shown] = row
        what_if = None if threshold is None else np.zeros(len(known), np.intp)
        sums |= expectation.sums(known, row_of_known, size, what_if)
    if rolling is not None and size:
        rows, sums = _rolled(rows, sums, spans)
        if selection.start is not None:
            kept = spans.end[rows["period"]] > selection.start * settings.step
            rows, sums = ({k: v[kept] for k, v in part.items()} for part in (rows, sums))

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
        elif selection.has_ids:  # a row that has a label can still get another
            final &= end + horizon(settings) * times.DAY <= selection.reached
        late["status"] = pa.array(["provisional", "final"]).take(final.astype(np.int8))
        if expectation is not None:
            late |= expectation.columns(sums, final, confidence)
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
    return getattr(times.zone(tz), "key", "UTC")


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
    has_label = cells["w"] * (cells["truth"] >= 0)
    sums |= {"labelled": add_up(row, has_label, size), "labelled alerts": by_class(has_label, pred)}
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


def _dispersions(
    cells: Cells, settings: Settings, rows: Columns, ranks: Columns, n: Array
) -> Columns:
    """For each row and ratio, `n` times the dispersion of its model and segment's last half year."""
    block = cells["window"] // (variation.BLOCK * times.DAY // settings.step)
    cells = cells.replace({"window": block}).summed(["window", *ranks, "truth", "pred"])
    ranked = {key: np.concatenate([rows[key], ranks[key][cells[key]]]) for key in ranks}
    groups, group = kernel.distinct(ranked)
    of_row, group, size = group[: len(n)], group[len(n) :], len(groups["model"])
    last = np.full(size, np.iinfo(np.int64).min)
    np.maximum.at(last, group, cells["window"])
    age = last[group] - cells["window"]
    is_large = add_up(group, cells["n"], size) >= ENOUGH
    kept, large = is_large[group] & (age < _BLOCKS), int(is_large.sum())
    if not large or age.max() < 8 or large * len(settings.labels) > 100_000:
        return {}
    place = age * large + np.cumsum(is_large)[group] - 1
    blocks = sums_by_row(cells.replace({"row": place}).where(kept), _BLOCKS * large, settings)
    blocks = {name: values.reshape(_BLOCKS, -1) for name, values in blocks.items()}
    sums = {}
    for name, wrong in (("precision", "fp"), ("recall", "fn")):
        hits, misses = blocks["w:tp"], blocks[f"w:{wrong}"]
        squares = blocks.get("w2:tp", hits) + blocks.get(f"w2:{wrong}", misses)
        unit = divided(squares.sum(0), (hits + misses).sum(0), 1)
        by_class = variation.dispersion(hits / unit, misses / unit).reshape(large, -1)
        factor = np.where(is_large[:, None], by_class[np.cumsum(is_large) - 1], 1)[of_row]
        sums[f"dispersion:{name}"] = (factor * n[:, None]).reshape(
            len(n), *[-1] * (len(settings.labels) > 2)
        )
    return sums


def figures(sums: Columns, confidence: float) -> dict[str, Any]:
    def counts(name: str) -> Counts:
        return Counts(*(sums[f"{name}:{part}"] for part in Counts._fields))

    ratios = class_columns(counts("w"), counts("w2" if "w2:tp" in sums else "w"), confidence)
    for name in ("precision", "recall"):
        if f"dispersion:{name}" in sums:
            factor = np.maximum(divided(sums[f"dispersion:{name}"], sums["n"]), 1)
            w2 = counts("w2" if "w2:tp" in sums else "w").map(factor.__mul__)
            ends = formulas.interval(formulas.PROPORTIONS[name], counts("w"), w2, confidence)
            ratios[f"{name}_low"], ratios[f"{name}_high"] = ends
    columns = {"n": sums["n"], **{part: ratios.pop(part) for part in Counts._fields}}
    columns |= {"unlabelled": sums["unlabelled"], "presumed": sums["presumed"], **ratios}
    columns |= {
        "alerts": sums["alerts"],
        "alert_rate": formulas.ratio(sums["alerts"], sums["weight"]),
        "labelled_alerts": formulas.ratio(sums["labelled alerts"], sums["alerts"]),
        "labelled_others": divided(
            sums["labelled"] - sums["labelled alerts"], sums["weight"] - sums["alerts"], np.nan
        ).clip(0, 1),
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

    rolled = {"period": period[back]} | {key: codes[group[last]] for key, codes in groups.items()}
    return rolled, {name: trailing(values) for name, values in sums.items()}
