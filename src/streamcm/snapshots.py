"""Reads what an accumulator's `to_parquet` wrote."""

import os
from typing import Any

from streamcm.disk import LocalBlob
from streamcm.errors import InputError
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.matrix.multilabel import MultiLabelConfusionMatrix
from streamcm.scores import ScoreHistogram
from streamcm.sealed import Sealed
from streamcm.timeline.timeline import Timeline

_KINDS: dict[str, Any] = {
    kind.__name__: kind for kind in (ConfusionMatrix, MultiLabelConfusionMatrix, ScoreHistogram)
}


def read_parquet(path: str | os.PathLike[str]) -> Any:
    """The accumulator in a snapshot file, after its checksums are verified."""
    file = Sealed(LocalBlob(path))
    if "defaults" in file.footer:
        return Timeline.from_snapshot(file)
    if file.footer["kind"] not in _KINDS:
        raise InputError(f"{path} is a part of a store: read the whole with Store(...).read()")
    table = file.group(0) if file.groups else file.metadata.schema.to_arrow_schema().empty_table()
    return _KINDS[file.footer["kind"]].restore(table, file.footer["settings"])
