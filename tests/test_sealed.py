import pyarrow.parquet as pq
import pytest
from support import counted, payments

import streamcm
from streamcm import disk, sealed


def test_any_flipped_bit_is_an_error_that_names_the_file(tmp_path):
    path = tmp_path / "day.parquet"
    counted(payments(5)).to_parquet(path)
    intact = path.read_bytes()
    for at in [*range(0, len(intact) - 100, 7), *range(len(intact) - 100, len(intact))]:
        path.write_bytes(intact[:at] + bytes([intact[at] ^ 1 << at % 8]) + intact[at + 1 :])
        with pytest.raises(streamcm.StoreError, match=r"day\.parquet"):
            streamcm.read_parquet(path)


def test_a_foreign_or_newer_file_is_refused(tmp_path, monkeypatch):
    pq.write_table(payments(5), tmp_path / "raw.parquet")
    with pytest.raises(streamcm.StoreError, match="no streamcm footer"):
        streamcm.read_parquet(tmp_path / "raw.parquet")
    with monkeypatch.context() as patch:
        patch.setattr(sealed, "FORMAT", 3)
        streamcm.ConfusionMatrix().to_parquet(tmp_path / "new.parquet")
    with pytest.raises(streamcm.StoreError, match=r"format version 3.*upgrade"):
        streamcm.read_parquet(tmp_path / "new.parquet")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def fail(file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match="No space"):
        disk.publish(tmp_path / "a", fail, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
