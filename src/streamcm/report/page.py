"""`write_report`: fills the templates with a report's contents."""

import errno
import functools
import importlib.metadata
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from streamcm import disk
from streamcm.report import wording
from streamcm.report.address import Address
from streamcm.report.contents import Contents, Visit
from streamcm.store.store import Store
from streamcm.timeline.timeline import Timeline
from streamcm.values import times

_BYTES = 1_000_000


def write_report(timeline: Timeline | Store, path: str | os.PathLike[str], **options: Any) -> None:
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
    timeline: Timeline | Store,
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
    timeline
        Or a Store, which is quicker, and whose ids let models be compared payment by payment.
    start, end, last, as_of, where, model
        As for `Timeline.metrics`. By default the period is all of the data, and the headline is
        about its last stretch.
    every, tz
        The charts' periods, which by default suit the report's length, and their time zone.
    title, currency
        The heading, and the unit of the amounts, such as "EUR".
    rules
        For the verdict, as for `check`: `baseline`, `min_recall`, `max_lag` and so on.
    """
    contents = Contents(
        timeline, Visit(), start=start, end=end, last=last, as_of=as_of, where=where,
        model=model, every=every, tz=tz, title=title, currency=currency, **rules,
    )  # fmt: skip
    while len((text := page(contents)).encode()) >= _BYTES and contents.room > 0.01:
        contents.room /= 2
    return text


def page(contents: Contents, address: Address | None = None) -> str:
    """With an `address` it is the live page."""
    if not contents.scope.is_empty:
        contents.prepare()
    # A template's variables end up in reference cycles, which must not keep the counts in memory.
    report, scope = weakref.proxy(contents), weakref.proxy(contents.scope)
    return fill("report.html", report=report, scope=scope, title=contents.title, live=address)


def fill(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("streamcm.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = ("name", "percent", "number", "money", "plural", "day", "heading", "sentence")
    environment.filters |= {name: getattr(wording, name) for name in filters}
    environment.globals |= {"wording": wording, "times": times}
    environment.globals["version"] = importlib.metadata.version("streamcm")
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    return environment
