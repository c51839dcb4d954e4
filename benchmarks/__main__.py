"""python -m benchmarks [SUITE...]. With no suite it runs them all, in over an hour."""

import importlib
import os
import platform
import sys

import duckdb

from benchmarks.harness import HEADER

RACES = ("counting", "files", "serving", "late", "growth", "rows")
SUITES = (*RACES, "expected", "alarms", "explain", "compare", "report", "engines", "survey")

if __name__ == "__main__":
    chosen, sys.argv[1:] = sys.argv[1:] or SUITES, []
    if unknown := set(chosen) - set(SUITES):
        sys.exit(f"unknown: {', '.join(unknown)}; the suites are {', '.join(SUITES)}")
    duckdb.execute("SET enable_progress_bar = false")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for suite in chosen:
        print(f"\n## {suite}\n\n{HEADER}" if suite in RACES else f"\n## {suite}\n", flush=True)
        importlib.import_module(f"benchmarks.{suite}").main()
