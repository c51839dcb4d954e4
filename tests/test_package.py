import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        (
            "from streamcm import ConfusionMatrix, Timeline, Store, Monitor, check",
            ["river", "scipy", "matplotlib", "pandas", "jinja2"],
        ),
        ("import streamcm.cli", ["numpy", "pyarrow", "rich"]),
    ],
)
def test_importing_loads_only_what_it_needs(code, unwanted):
    loaded = python(f"{code}; import sys; print(*sys.modules)").stdout.split()
    assert "streamcm" in loaded
    assert set(loaded).isdisjoint(unwanted)


def test_the_command_reads_nanoseconds_without_loading_pandas(tmp_path):
    time = pa.array([1_772_409_600_123_456_789], pa.timestamp("ns"))
    pq.write_table(pa.table({"ts": time, "y": [1]}), path := tmp_path / "day.parquet")
    line = ["ingest", tmp_path / "a.cm", path, "--time", "ts", "--true", "y", "--pred", "y"]
    command = [sys.executable, "-X", "importtime", "-m", "streamcm", *line]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.endswith("took 1 row\n")
    assert "pyarrow.lib" in done.stderr
    assert "pandas.core" not in done.stderr


@pytest.mark.parametrize(
    ("missing", "code", "extra"),
    [
        ("obstore", "streamcm.Store('s3://bucket')", "s3"),
        ("prometheus_client", "streamcm.prometheus", "prometheus"),
    ],
)
def test_a_missing_extra_says_how_to_install_it(missing, code, extra):
    done = python(f"import sys; sys.modules['{missing}'] = None; import streamcm; {code}")
    assert f'pip install ".[{extra}]"' in done.stderr


def test_counting_needs_nothing_that_only_posix_has(tmp_path):
    done = python(
        "import os, sys, numpy, pyarrow.parquet, concurrent.futures.thread, random, logging\n"
        "del os.fork, os.register_at_fork, os.preadv\n"
        "sys.modules['fcntl'] = sys.modules['resource'] = None\n"
        "import streamcm\n"
        f"with streamcm.Monitor({str(tmp_path)!r}) as monitor: monitor.update(1, 1)\n"
        "print(monitor.store.read().matrix().tp)"
    )
    assert done.stdout == "1\n", done.stderr
