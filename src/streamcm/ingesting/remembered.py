"""How a store's last ingest read its files, so that the next need not say it again."""

from collections.abc import Mapping
from typing import Any

from streamcm.errors import InputError, argument

_DECISION = ("y_pred", "y_score")


def is_complete(given: Mapping[str, Any]) -> bool:
    """Whether an ingest names what it needs. Then it takes nothing from the last one."""
    return "time" in given and any(name in given for name in _DECISION)


def to_store(given: Mapping[str, Any]) -> dict[str, Any]:
    """Of a query, only that there was one: it may name a day, or ids that are to be forgotten."""
    return {name: True if name == "sql" else str(value) for name, value in given.items()}


def left_out(given: Mapping[str, Any], last: Mapping[str, Any], has_model: bool) -> dict[str, str]:
    """The columns and reading options of the last ingest that this one does not give."""
    if not last:
        lacking = "`time`" if "time" not in given else "`y_pred`, or `y_score` with `threshold`"
        raise InputError(f"give {lacking}: the store remembers no columns of an earlier ingest")
    if "sql" in last and "sql" not in given:
        raise InputError(
            "the last ingest had a query, which a store does not keep: give `sql` again, "
            "or name all the columns"
        )
    replaced = {*given, *["model_column"] * has_model}
    if any(name in given for name in _DECISION):
        replaced.update(_DECISION)
    return {name: value for name, value in last.items() if name not in replaced}


def note(taken_over: Mapping[str, str]) -> list[str]:
    listed = " ".join(argument(name, value) for name, value in taken_over.items())
    return [f"Read as in the last ingest: {listed}"] if taken_over else []
