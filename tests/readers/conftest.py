import pyarrow as pa
import pytest

from streamcm.errors import InputError
from streamcm.readers import Column, Options, lines, parquet, scan, sources


@pytest.fixture(params=["one batch", "many batches"])
def batching(request, monkeypatch):
    """Run the test twice, since no result may depend on where batches are cut."""
    if request.param == "many batches":
        monkeypatch.setattr(lines, "FIRST_BLOCK_BYTES", 7)
        monkeypatch.setattr(lines, "BLOCK_BYTES", 7)
        monkeypatch.setattr(parquet, "BATCH_ROWS", 2)
        monkeypatch.setattr(parquet, "PIECE_ROWS", 4)


@pytest.fixture
def read(tmp_path, monkeypatch, batching):
    """`read(content, amount="number")` gives lists by column. None reads the file `data`."""
    monkeypatch.chdir(tmp_path)

    def read(content, options=None, work=lambda batch: None, pattern="data", **kinds):
        if content is not None:
            data = content.encode() if isinstance(content, str) else content
            (tmp_path / "data").write_bytes(data)
        columns = {name: Column(name, kind) for name, kind in kinds.items()}
        result = {name: [] for name in columns}
        with sources([pattern]) as found:
            for _, batches in scan(found, columns, options or Options(), lambda b: work(b) or b):
                for batch in batches:
                    for name, values in batch.items():
                        result[name] += plain(values)
        return result

    return read


@pytest.fixture
def refusal(read):
    """As `read`, giving the one-line message."""

    def refusal(*args, **kwargs):
        with pytest.raises(InputError) as caught:
            read(*args, **kwargs)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return refusal


def plain(values):
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("us"))
    return values.to_pylist()
