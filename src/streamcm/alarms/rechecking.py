"""A recent verdict for those who ask often, from checks that run in the background."""

import inspect
import logging
import threading
import time
from collections.abc import Mapping
from typing import Any

from streamcm import deadlines
from streamcm.alarms.bulletin import Bulletin
from streamcm.alarms.checking import check
from streamcm.store.store import Store
from streamcm.values import times

logger = logging.getLogger("streamcm")

_REST = 10  # times as long as a check took, before the next one
_PATIENCE = 3  # seconds to wait for a check, if there is no recent verdict to give
_RECENT = 600 * times.SECOND


class Rechecker:
    """`rules` are arguments of `check`. It checks only when asked, and one check at a time."""

    def __init__(self, store: Store, rules: Mapping[str, Any]) -> None:
        inspect.signature(check).bind(store, **rules)  # a misspelt name is refused now
        self._store, self._rules = store, rules
        self._checking, self._due = threading.Lock(), 0.0
        self._bulletin: Bulletin | None = None

    def latest(self) -> Bulletin | None:
        """If checks fail, it stays the last that did not, and so grows old."""
        if time.monotonic() >= self._due and self._checking.acquire(blocking=False):
            deadlines.in_background(self._check)
        is_recent = self._bulletin and times.now() - self._bulletin.read_at < _RECENT
        if not is_recent and self._checking.acquire(timeout=_PATIENCE):
            self._checking.release()
        return self._bulletin

    def _check(self) -> None:
        began, read_at = time.monotonic(), times.now()
        try:
            by = self._store.viewed(lambda view: view.settings.by)
            self._bulletin = Bulletin.of(check(self._store, **self._rules), by, read_at)
        except Exception as error:
            logger.warning("%s cannot be checked: %s", self._store.url, error)
        finally:
            self._due = time.monotonic() + _REST * (time.monotonic() - began)
            self._checking.release()
