"""A Monitor of release 0.1.0 goes on writing while its store is upgraded.

Its flushes are the loose files of the stores in store/format-1, which are held back and put in later.
"""

import itertools
import json
import shutil
import time
from pathlib import Path

import pytest
import released

from streamcm import Store
from streamcm.sealed import Sealed
from streamcm.store.backend import Folder

pytestmark = pytest.mark.integration

OLD = Path(__file__).parents[1] / "store/format-1"
FIGURES = json.loads((OLD / "figures.json").read_text())


def before_each_call(monkeypatch, act):
    def preceded(method):
        def call(folder, *arguments):
            act(method.__name__, *arguments)
            return method(folder, *arguments)

        return call

    for name in ("list", "create", "delete"):
        monkeypatch.setattr(Folder, name, preceded(getattr(Folder, name)))


@pytest.mark.parametrize(
    ("kind", "flushes"), [("streams", "counts/s-*-[67].*"), ("ids", "ids/new-*")]
)
def test_an_old_flush_counts_at_whatever_step_of_the_upgrade_it_comes(tmp_path, kind, flushes):
    def upgrade(step):
        """Returns whether the flush came only when the upgrade was over."""
        root, calls = shutil.copytree(OLD / f"{kind}.cm", tmp_path / str(step)), itertools.count()
        held = {path: path.read_bytes() for path in root.glob(flushes)}
        assert held
        for path in held:
            path.unlink()

        def flush():
            while held:
                Path.write_bytes(*held.popitem())

        with pytest.MonkeyPatch.context() as patch:
            before_each_call(patch, lambda *_: next(calls) == step and flush())
            (store := Store(root)).compact()
        is_over = bool(held)
        flush()
        assert released.figures(store) == FIGURES[kind]
        store.compact()
        assert (released.figures(store), list(root.glob(flushes))) == (FIGURES[kind], [])
        return is_over

    assert next(step for step in itertools.count() if upgrade(step)) > 10


def test_an_old_writer_can_neither_overtake_the_upgrade_nor_compact_after_it(tmp_path, monkeypatch):
    """It compacts only if it can create this minute's lease, and read the last head."""
    root, leases = shutil.copytree(OLD / "ids.cm", tmp_path / "ids.cm"), set()
    before_each_call(monkeypatch, lambda *_: leases.update(p.name for p in root.glob("leases/*")))
    (store := Store(root)).compact()
    minutes = [int(time.time()) // 60 + later for later in range(10)]
    assert {f"{number:010d}-{minute}" for number in (3, 4) for minute in minutes} <= leases
    heads = [store.backend.open(name) for name in store.backend.list("compacted")]
    assert min(Sealed(head).footer["format"] for head in heads) > 1
