"""The charts, as SVG for the page."""

import functools
import io
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
import pyarrow as pa
from markupsafe import Markup
from matplotlib.figure import Figure

from streamcm.plots import chart
from streamcm.report.scope import Scope
from streamcm.values import periods

# A wide chart scaled down to a phone could not be read, so each is drawn twice. In inches.
_WIDTHS = {"wide": 10.0, "narrow": 3.9}
_BYTES = 400_000
_SETTINGS = threading.Lock()  # matplotlib's are global


def charts(
    scope: Scope, asked: Any, models: Sequence[str | None], alarms: chart.Marks
) -> dict[str, Any]:
    """By the shortest periods that keep them within their part of the megabyte."""
    for every in scope.chart_periods(asked):
        found = _charts(scope, every, models, alarms)
        if sum(len(svg) for name in ("quality", "volume") for svg in found.get(name, ())) < _BYTES:
            is_longer = asked is not None and every != periods.Span.of(asked, "every").text
            return found and found | {"every": every, "is_longer": is_longer}
    return {}


def _charts(
    scope: Scope, every: str, models: Sequence[str | None], alarms: chart.Marks
) -> dict[str, Any]:
    """Those that have something to show, and which ends of them are "partial" periods."""
    table = scope.metrics(every, scope.charted, model=list(models))
    starts, ends = (table[end].to_numpy().view(np.int64) for end in ("window_start", "window_end"))
    if starts[0] == starts[-1]:
        return {}
    is_cut = {"first": starts[0] < scope.charted.start, "last": ends[-1] > scope.charted.end}
    found = {
        "partial": [end for end in is_cut if is_cut[end]],
        "volume": _both("volume", functools.partial(_volume, table, scope, alarms)),
    }
    if min(table[name].null_count for name in ("recall", "precision")) < len(table):
        draw = functools.partial(chart.over_time, table, scope.zone, alarms)
        found["quality"] = _both("quality", draw)
    return found


def _volume(table: pa.Table, scope: Scope, alarms: chart.Marks, *, width: float) -> Figure:
    titles = {"n": "Predictions", "alert_rate": "Alert rate", "labelled": "Share with a label"}
    if (classes := len(scope.settings.labels)) > 2:  # each class repeats its period's rows
        table = table.take(np.arange(0, len(table), classes))
        del titles["alert_rate"]
    n, unlabelled, presumed = (table[name].to_numpy() for name in ("n", "unlabelled", "presumed"))
    table = table.append_column("labelled", pa.array((n - unlabelled - presumed) / n))
    figure = chart.panels(table, titles, scope.zone, alarms, (width, 1.2 * len(titles)))
    for axes in figure.axes:
        axes.set_ylim(0, max(axes.dataLim.y1, 0) * 1.15 or 1)
    return figure


def _both(name: str, draw: Callable[..., Figure]) -> list[Markup]:
    return [_svg(f"{name} {kind}", functools.partial(draw, width=w)) for kind, w in _WIDTHS.items()]


def _svg(classes: str, draw: Callable[[], Figure]) -> Markup:
    out = io.StringIO()
    with _SETTINGS, matplotlib.rc_context(), warnings.catch_warnings():
        # The same bytes whatever the user's style. Text stays text, for the browser's fonts.
        matplotlib.rcdefaults()
        matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": classes})
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        draw().savefig(out, format="svg")
    svg = out.getvalue()
    box = re.findall(r'viewBox="[^"]*"', svg)[0]
    body = re.sub(r"<[^>]+>", _trimmed, svg[svg.index('<g id="figure_1"') :])
    return Markup(f'<svg class="{classes}" {box} aria-hidden="true">{body}')


def _trimmed(tag: re.Match[str]) -> str:
    """Without the ids that every figure repeats, and the digits that no screen shows."""
    text = re.sub(r'(?<=<g) id="[^"]*"', "", tag[0])
    text = re.sub(r' (?:d|x|y)="[^"]*"', lambda at: re.sub(r"(\.\d)\d+", r"\1", at[0]), text)
    return " ".join(text.split())
