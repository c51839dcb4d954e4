import pyarrow as pa

from streamcm.counts.rows import Rows
from streamcm.ingesting import waiting
from streamcm.values.columns import constant


def test_a_batch_of_a_frame_takes_only_its_own_room_on_disk(monkeypatch):
    monkeypatch.setattr(waiting, "_IN_MEMORY", 0)
    ids = pa.array(map(str, range(100_000)), pa.string())
    with waiting.Waiting() as room:
        kept = [room.keep(Rows({"id": ids[at : at + 2], "time": constant(at, 2)})) for at in (7, 9)]
        assert room._file.tell() < 2000
        assert [(rows()["id"].tolist(), rows()["time"].tolist()) for rows in kept[::-1]] == [
            (["9", "10"], [9, 9]),
            (["7", "8"], [7, 7]),
        ]
