"""The seven arguments that choose a part of a Timeline."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Query(NamedTuple):
    """As users give them. `Timeline.metrics` describes each, and a Selection checks them."""

    start: Any = None
    end: Any = None
    last: Any = None
    as_of: Any = None
    age: Any = None
    where: Mapping[str, Any] | None = None
    model: Any = None
