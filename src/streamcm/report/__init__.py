"""One self-contained HTML page that answers "is the model all right?"."""

from streamcm.report.page import render, write_report

__all__ = ["render", "write_report"]
