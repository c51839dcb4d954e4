"""What a production model's precision and recall really are, over time."""

# Each name loads on first use, so that `streamcm --help` waits for neither numpy nor pyarrow.
lazy import streamcm.dask as dask  # noqa: F401
lazy import streamcm.prometheus as prometheus  # noqa: F401
lazy import streamcm.river as river  # noqa: F401
lazy import streamcm.spark as spark  # noqa: F401
lazy from streamcm.alarms import Verdict, check
lazy from streamcm.analysis.compare import Comparison, compare
lazy from streamcm.analysis.explain import explain
lazy from streamcm.counts.accumulator import merge
lazy from streamcm.errors import InputError, RowError, StoreError
lazy from streamcm.ingesting.commands import ingest, label
lazy from streamcm.matrix.confusion import ConfusionMatrix
lazy from streamcm.matrix.dropin import confusion_matrix
lazy from streamcm.matrix.multilabel import MultiLabelConfusionMatrix
lazy from streamcm.monitor import Monitor
lazy from streamcm.report import write_report
lazy from streamcm.scores import ScoreHistogram
lazy from streamcm.snapshots import read_parquet
lazy from streamcm.store.store import Store
lazy from streamcm.timeline.timeline import Timeline

__version__ = "0.2.0"
__all__ = [
    "Comparison",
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
    "compare",
    "confusion_matrix",
    "explain",
    "ingest",
    "label",
    "merge",
    "read_parquet",
    "write_report",
]
