import os

import pytest
from click.testing import CliRunner
from hypothesis import settings

from streamcm import Store
from streamcm.cli import main

os.environ.pop("STREAMCM_NOTIFY", None)  # no test may page a real team
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "fraud.cm")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    def run(line, code=0, **options):
        result = CliRunner().invoke(main, line, catch_exceptions=False, **options)
        assert result.exit_code == code, result.output
        if code == 2:
            assert result.stdout == ""
            assert len(result.stderr.splitlines()) == 1
        return result

    return run
