"""Runs each page's ```python and ```sh blocks in order, in a folder that has the demo's output."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ENV = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    command = [sys.executable, "-m", "streamcm", "demo"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return folder, done.stdout


@pytest.mark.integration
def test_the_demo_catches_the_fall_that_late_labels_hide(demo):
    folder, output = demo
    before, after = map(float, re.search(r"fell from (\S+) to (\d\.\d+)", output).groups())
    reads, expected = map(float, re.search(r"reads ([\d.]+),.* end at ([\d.]+)", output).groups())
    assert reads > before > after == pytest.approx(expected, abs=0.04)
    (warned, first), (alarmed, second) = re.findall(r"(\d+) days after the fall, (\w+)", output)
    assert (first, second) == ("warning", "alarm") and int(warned) <= 4 < int(alarmed) <= 20
    assert "Recall of model v7 has fallen" in output
    assert "Recall of model v7 has fallen" in (folder / "streamcm-demo/report.html").read_text()


@pytest.mark.integration
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_the_examples_run(page, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo[0], tmp_path / "work"))
    names = {"__name__": "__main__"}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        elif "python3 -m venv" not in code:  # .ci/run runs the two commands that install
            done = subprocess.run(["sh", "-ec", code], env=ENV, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
