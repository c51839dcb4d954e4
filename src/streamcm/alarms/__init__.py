"""Is the model all right? Alarms with a stated false-alarm rate. docs/alarms.md has the method."""

from streamcm.alarms.checking import check
from streamcm.alarms.verdict import Verdict

__all__ = ["Verdict", "check"]
