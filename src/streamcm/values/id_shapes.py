"""What looks different about two sets of ids, for when labels find no prediction."""

import re
from collections.abc import Callable, Sequence

from streamcm.values.text import UUID


def _kind(id: str) -> str:
    if re.fullmatch(UUID, id):
        return "are UUIDs"
    if re.fullmatch(r"[0-9a-fA-F]{32}", id):
        return "are 32 hex digits with no hyphens"
    if prefix := re.match(r"[A-Za-z]{1,12}(?:[-_:]|(?=[0-9]+$))", id):
        return f"start with {prefix[0]!r}"
    return "are only digits" if id.isdigit() else "are other text"


def _case(id: str) -> str:
    return "are in capitals" if id.isupper() else "are not in capitals"


def _length(id: str) -> str:
    return f"have {len(id)} characters"


def difference(labelled: Sequence[str], logged: Sequence[str]) -> str | None:
    """The first trait in which no id of one sample is like any of the other.

    >>> difference(["du_1", "du_2"], ["ch_3Xa", "ch_3Yb"])
    "the labels' ids start with 'du_', and the predictions' start with 'ch_'"
    """
    if not labelled or not logged:
        return None
    padded = [any(re.match(r"0[0-9]", id) for id in ids) for ids in (labelled, logged)]
    if padded[0] != padded[1] and all(id.isdigit() for id in (*labelled, *logged)):
        have, lack = ("labels'", "predictions'") if padded[0] else ("predictions'", "labels'")
        return f"the {have} ids have zeros in front, and the {lack} have none"
    if len(labelled) > 2 and all(re.fullmatch(r"[0-9]{15}0+", id) for id in labelled):
        return "the labels' ids end in zeros after 15 digits, as Excel leaves them"
    traits: Sequence[Callable[[str], str]] = (_kind, _case, _length)
    for trait in traits:
        ours, theirs = ([trait(id) for id in ids] for ids in (labelled, logged))
        if set(ours).isdisjoint(theirs):
            return f"the labels' ids {ours[0]}, and the predictions' {theirs[0]}"
    return None
