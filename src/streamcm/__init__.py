"""What a production model's precision and recall really are, over time."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamcm.alarms import Verdict, check
    from streamcm.core.accumulator import merge
    from streamcm.errors import InputError, RowError, StoreError
    from streamcm.matrix.confusion import ConfusionMatrix
    from streamcm.matrix.dropin import confusion_matrix
    from streamcm.matrix.multilabel import MultiLabelConfusionMatrix
    from streamcm.monitor import Monitor
    from streamcm.report import write_report
    from streamcm.scores import ScoreHistogram
    from streamcm.snapshots import read_parquet
    from streamcm.store.store import Store
    from streamcm.timeline.timeline import Timeline

__version__ = "0.1.0"

# Each name loads on first use, so that `streamcm --help` waits for neither numpy nor pyarrow.
_HOMES = {
    "ConfusionMatrix": "matrix.confusion",
    "InputError": "errors",
    "Monitor": "monitor",
    "MultiLabelConfusionMatrix": "matrix.multilabel",
    "RowError": "errors",
    "ScoreHistogram": "scores",
    "Store": "store.store",
    "StoreError": "errors",
    "Timeline": "timeline.timeline",
    "Verdict": "alarms",
    "check": "alarms",
    "confusion_matrix": "matrix.dropin",
    "merge": "core.accumulator",
    "read_parquet": "snapshots",
    "write_report": "report",
}
_INTEGRATIONS = ("dask", "prometheus", "river", "spark")

__all__ = [
    "ConfusionMatrix",
    "InputError",
    "Monitor",
    "MultiLabelConfusionMatrix",
    "RowError",
    "ScoreHistogram",
    "Store",
    "StoreError",
    "Timeline",
    "Verdict",
    "check",
    "confusion_matrix",
    "merge",
    "read_parquet",
    "write_report",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _INTEGRATIONS:
            return importlib.import_module(f"streamcm.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'streamcm' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"streamcm.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
