"""A Timeline in a notebook: its settings, and its figures over a few periods."""

from typing import Any

import pyarrow as pa

from streamcm import text

PERIODS = 14  # shown, at most
_LENGTHS = {"1d": 1, "1w": 7, "1mo": 30}  # in days
_COUNTS = ("n", "alerts", "unlabelled")
_RATIOS = ("precision", "recall")


def period_for(days: float) -> str:
    """The shortest calendar period of which few are needed for this many days."""
    return next((name for name, length in _LENGTHS.items() if days <= length * PERIODS), "1mo")


def as_html(title: str, metrics: pa.Table, every: str) -> str:
    """The last rows of `metrics`. While labels are arriving, the expected figures are beside them."""
    rows = metrics.to_pylist()[-4 * PERIODS :]
    names = [
        n
        for n in ("model", "label", *_COUNTS, *_RATIOS)
        if any(row.get(n) is not None for row in rows)
    ]
    if not any(row.get("unlabelled") for row in rows) and "unlabelled" in names:
        names.remove("unlabelled")
    if any(row.get("status") == "provisional" for row in rows):
        expected = [f"{name}_expected" for name in _RATIOS]
        names += ["status", *(name for name in expected if name in metrics.column_names)]
    header = [f"{every} from (UTC)", *(name.replace("_", " ") for name in names)]
    body = [[f"{row['window_start']:%Y-%m-%d}", *(_cell(row, n) for n in names)] for row in rows]
    more = f"The last {len(rows)} of {len(metrics):,} rows. " if len(rows) < len(metrics) else ""
    return text.html_table(
        [header, *body] if rows else [], title, f"{more}See .metrics() and .plot()."
    )


def _cell(row: dict[str, Any], name: str) -> str:
    if name in _COUNTS:
        return text.count(row[name])
    if name.startswith(_RATIOS):
        return text.proportion(row[name])
    return "-" if row[name] is None else str(row[name])
