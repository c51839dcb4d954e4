"""What a store is and holds, in brief."""

import dataclasses
import datetime as dt
import json
from typing import Any

import numpy as np

from streamcm.counts.cells import Cells
from streamcm.store import totals
from streamcm.store.head import IDS
from streamcm.store.sources import FILES, KEYS, OURS, STREAMS
from streamcm.store.view import View
from streamcm.text import printable, several
from streamcm.values import times

_LISTED = 5  # the newest files, and keys


@dataclasses.dataclass(frozen=True)
class Info:
    """Times are exact to a window: each is the start of one, but for `end`."""

    settings: dict[str, Any]
    models: list[dict[str, Any]]  # model, rows, threshold, start and end
    rows: int
    start: dt.datetime | None
    end: dt.datetime | None
    latest_prediction: dt.datetime | None
    latest_labels: dict[str, dt.datetime | None]  # by feed: "alerts" and "others", or "all"
    files: list[dict[str, Any]]  # name, source, rows, start and end of each that still counts
    keys: list[str]
    merged_stores: int
    logged_rows: int
    unmatched_labels: int
    pruned_before: dt.datetime | None
    passed_over: int  # predictions that were logged for a time that was pruned already
    bytes: int

    def to_json(self) -> str:
        return json.dumps(
            vars(self), indent=2, default=lambda time: time.isoformat().replace("+00:00", "Z")
        )

    def __str__(self) -> str:
        settings = self.settings | {
            "edges": self.settings["edges"] and f"{len(self.settings['edges']):,}"
        }
        shown = {
            k: ",".join(map(str, v)) if isinstance(v, list) else v for k, v in settings.items()
        }
        lines = [
            (
                "settings",
                "; ".join(
                    f"{name} {value}" for name, value in shown.items() if value not in (None, "")
                ),
            ),
            ("rows", f"{self.rows:,}{_span(vars(self))}"),
            *(("model", _model(model)) for model in self.models),
            ("newest prediction", _aged(self.latest_prediction)),
            *(
                (f"newest label{'' if feed == 'all' else f' on {feed}'}", _aged(time))
                for feed, time in self.latest_labels.items()
            ),
            (
                "sources",
                f"{several(len(self.files), 'file')}, {several(len(self.keys), 'key')}, "
                + several(self.merged_stores, "merged store"),
            ),
            *(
                ("file", f"{f['name']}: {several(f['rows'], 'row')}{_span(f)}")
                for f in self.files[-_LISTED:]
            ),
            (
                "logged rows",
                f"{self.logged_rows:,}; {self.unmatched_labels:,} labelled ids have no prediction",
            ),
        ]
        if self.pruned_before:
            late = f"; {self.passed_over:,} predictions for that time came later, and do not count"
            lines.append(
                (
                    "ids pruned before",
                    f"{self.pruned_before:%Y-%m-%d %H:%M}" + late * bool(self.passed_over),
                )
            )
        lines.append(("size", f"{self.bytes / 1e6:,.1f} MB"))
        width = max(len(name) for name, _ in lines)
        return "\n".join(f"{name:{width}}  {printable(value)}" for name, value in lines)


def _span(of: dict[str, Any]) -> str:
    return (
        f", from {of['start']:%Y-%m-%d %H:%M} to {of['end']:%Y-%m-%d %H:%M} UTC"
        if of["start"]
        else ""
    )


def _model(model: dict[str, Any]) -> str:
    threshold = "" if model["threshold"] is None else f" at threshold {model['threshold']:g}"
    return (
        f"{model['model'] or '(unnamed)'}{threshold}: {several(model['rows'], 'row')}{_span(model)}"
    )


def _aged(time: dt.datetime | None) -> str:
    if time is None:
        return "none"
    hours = (times.to_datetime(times.now()) - time) / dt.timedelta(hours=1)
    return f"{time:%Y-%m-%d %H:%M} UTC, " + (
        f"{several(round(hours), 'hour')} ago" if hours < 48 else f"{hours / 24:,.0f} days ago"
    )


def info(view: View) -> Info:
    timeline, settings, head = totals.timeline(view), view.settings, view.head
    cells, step = timeline.cells(), settings.step

    def time(windows: Any, pick: Any, after: int = 0) -> dt.datetime | None:
        return times.to_datetime((int(pick(windows)) + after) * step) if len(windows) else None

    def extent(some: Cells) -> dict[str, Any]:
        return {
            "rows": int(some["n"].sum()),
            "start": time(some["window"], np.min),
            "end": time(some["window"], np.max, 1),
        }

    made, names = cells.net(["model", "window"]), timeline.codebooks["model"].values
    thresholds = {name or None: threshold for name, (_, threshold) in view.thresholds.items()}
    models = [
        {
            "model": names[code],
            "threshold": thresholds.get(names[code]),
            **extent(made.where(made["model"] == code)),
        }
        for code in np.unique(made["model"])
    ]
    labels = cells.where((cells["truth"] >= 0) & (cells["n"] > 0))
    feeds = {"all": labels}
    if len(settings.labels) == 2 and settings.pos_label is not None:
        is_alert = labels["pred"] == settings.positive
        feeds = {"alerts": labels.where(is_alert), "others": labels.where(~is_alert)}
    arrivals = {feed: some["window"] + some["lag"] for feed, some in feeds.items()}
    files = [
        {"name": s.origin.name, "source": s.origin.group, "rows": left.rows,
         "start": times.to_datetime(left.first), "end": times.to_datetime(left.last)}
        for s in view.sources(FILES).values()
        if s.origin and (left := s.left(step, {"model": s.origin.models}))
    ]  # fmt: skip
    keys, loose, logs = view.sources(KEYS), [*view.loose.values()], totals.opened_logs(view)
    loose += view.open_all(view.loose_logs).values()
    return Info(
        settings=settings.to_json() | {"keep_ids": head.keep_ids and times.spell(head.keep_ids)},
        models=sorted(models, key=lambda model: model["start"]),
        **extent(made),
        latest_prediction=time(made["window"][made["window"] <= times.now() // step], np.max),
        latest_labels={
            feed: time(at[at <= times.now() // step], np.max) for feed, at in arrivals.items()
        },
        files=sorted(files, key=lambda file: str(file["end"])),
        keys=sorted(key for key in keys if not key.startswith(OURS)),
        merged_stores=sum(key.startswith(STREAMS) and key != view.own_key for key in keys),
        logged_rows=sum(file.rows for file in head.in_folder(IDS)) + sum(map(len, logs.added)),
        unmatched_labels=timeline.unmatched_labels,
        pruned_before=None if head.pruned is None else times.to_datetime(head.pruned),
        passed_over=logs.head.passed_over,
        bytes=sum(file.size for file in head.files) + sum(file.blob.size for file in loose),
    )
