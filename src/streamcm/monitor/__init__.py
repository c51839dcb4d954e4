"""The hook inside a serving process."""

from streamcm.monitor.monitor import Monitor
from streamcm.monitor.writer import Health

__all__ = ["Health", "Monitor"]
