import subprocess
import sys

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
