"""`write_report`: gathers the sections and fills the template."""

import errno
import functools
import importlib.metadata
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from streamcm import disk
from streamcm.errors import InputError
from streamcm.report import pictures, sections, slider, wording
from streamcm.report.estimates import Estimate
from streamcm.report.scope import Scope
from streamcm.timeline.timeline import Timeline
from streamcm.values import times

# These keep the page readable, and under 1 MB whatever the store holds.
_MODELS_IN_FULL, _MODELS_LISTED, _ALARMS = 3, 12, 12


def write_report(timeline: Timeline, path: str | os.PathLike[str], **options: Any) -> None:
    """Write the report as one HTML file, whole or not at all.

    The options are those of `render`: `start`, `end`, `last`, `as_of`, `where`, `model`, `every`,
    `tz`, `title`, `currency`, and the settings of `check`.
    """
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "it is a folder: name a file in it", str(path))
    page = render(timeline, **options).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    disk.publish(path, lambda file: file.writelines([page]), overwrite=True)


def render(
    timeline: Timeline,
    *,
    start: Any = None,
    end: Any = None,
    last: Any = None,
    as_of: Any = None,
    where: Mapping[str, Any] | None = None,
    model: Any = None,
    every: Any = None,
    tz: Any = "UTC",
    title: str | None = None,
    currency: str | None = None,
    **rules: Any,
) -> str:
    """The report as HTML text.

    Parameters
    ----------
    start, end, last, as_of, where, model
        As for `Timeline.metrics`. By default the period is all of the data.
    every, tz
        The charts' periods, which by default suit the report's length, and their time zone.
    title, currency
        The heading, and the unit of the amounts, such as "EUR".
    rules
        For the verdict, as for `check`: `baseline`, `min_recall`, `max_lag` and so on.
    """
    if not isinstance(timeline, Timeline):
        raise InputError(
            f"a report takes a Timeline, such as store.read(), not a {type(timeline).__name__}"
        )
    asked = {"start": start, "end": end, "last": last}
    scope = Scope(timeline, asked, {"as_of": as_of, "where": where, "model": model}, tz)
    is_closed = end is not None and scope.period.end < scope.now
    verdict = sections.verdict(scope, is_closed, rules)
    alarms = sections.alarms(scope, verdict)
    return fill(
        "report.html",
        title=title or "Model report",
        currency=currency,
        scope=scope,
        verdict=verdict,
        is_closed=is_closed,
        alarms=alarms[:_ALARMS],
        more_alarms=len(alarms[_ALARMS:]),
        # A store does not keep how many were unmatched at an earlier time.
        unmatched=timeline.unmatched_labels if as_of is None else 0,
        **{} if scope.is_empty else _figures(scope, every, alarms),
    )


def _figures(scope: Scope, every: Any, alarms: list[Any]) -> dict[str, Any]:
    def by_name(name: str | None) -> tuple[bool, str]:
        return name is None, name or ""

    def newest_first(name: str | None) -> Any:
        return -scope.active[name].end, -scope.active[name].start, by_name(name)

    names = sorted(scope.active, key=newest_first)[:_MODELS_LISTED]
    listed = list(sections.models(scope, sorted(names, key=by_name), scope.period))
    names = names[:_MODELS_IN_FULL]
    shown = [model for model in listed if model.name in names]
    marks = {
        (alarm["metric"], alarm["raised_at"])
        for alarm in alarms[:_ALARMS]
        if alarm["model"] in names
        and alarm["level"] == "alarm"
        and 0
        < times.instant(alarm["raised_at"], "time") - scope.charted.start
        <= scope.charted.length
    }
    return {
        "listed": listed,
        "shown": shown,
        "changes": sections.changes(scope, shown),
        "matrices": {model.name: sections.matrix(scope, model) for model in shown},
        "segments": {model.name: sections.segments(scope, model) for model in shown},
        "classes": {model.name: sections.classes(model) for model in shown},
        "sliders": slider.sliders(scope, shown),
        "charts": pictures.charts(scope, every, names, sorted(marks)),
    }


def fill(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("streamcm.report"),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = ("name", "percent", "interval", "number", "money", "plural", "day")
    environment.filters |= {name: getattr(wording, name) for name in filters}
    environment.globals |= {"wording": wording, "estimate": Estimate.of}
    environment.globals["version"] = importlib.metadata.version("streamcm")
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    return environment
