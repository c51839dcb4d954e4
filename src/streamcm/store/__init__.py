"""Timelines and late-label logs as immutable files. docs/format.md has the specification."""
