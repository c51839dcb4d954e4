import pyarrow as pa
import pytest

from streamcm.errors import InputError, RowError
from streamcm.readers import Column, Options, frames, lines, parquet, scan, sources
from streamcm.values.codebook import SegmentBook
from streamcm.values.columns import cut
from streamcm.values.ids import as_ids
from streamcm.values.labels import flags


@pytest.fixture(params=["one batch", "many batches"])
def batching(request, monkeypatch):
    """Run the test twice, since no result may depend on where batches are cut."""
    if request.param == "many batches":
        monkeypatch.setattr(lines, "FIRST_BLOCK_BYTES", 7)
        monkeypatch.setattr(lines, "BLOCK_BYTES", 7)
        monkeypatch.setattr(parquet, "BATCH_ROWS", 2)
        monkeypatch.setattr(parquet, "PIECE_ROWS", 4)
        monkeypatch.setattr(frames, "BATCH_ROWS", 2)


@pytest.fixture
def read(tmp_path, monkeypatch, batching):
    """`read(content, amount="number")` gives lists by column. None reads `pattern`."""
    monkeypatch.chdir(tmp_path)

    def read(content, options=None, work=lambda batch: None, pattern="data", **kinds):
        if content is not None:
            data = content.encode() if isinstance(content, str) else content
            (tmp_path / "data").write_bytes(data)
        columns = {name: Column(name, kind) for name, kind in kinds.items()}
        result = {name: [] for name in columns}
        options = options or Options()

        def values(batch):
            work(batch)
            return {name: plain(batch[name], name, kind) for name, kind in kinds.items()}

        with sources(pattern, options) as named:
            for _, batches in scan(named, columns, options, values):
                for batch in batches:
                    for name in kinds:
                        result[name] += batch[name]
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


def plain(values, name, kind):
    """What a Timeline or a store makes of a column."""
    block, book = cut(values, 0, len(values)), SegmentBook()
    match kind:
        case "id":
            try:
                return as_ids(block).to_pylist()
            except RowError as error:
                raise RowError(name, error.row, error.value, error.reason) from None
        case "text":
            return [book.values[code] for code in book.encode(block, name)]
        case "flag":
            return flags(block, name).tolist()
        case "time":
            values = values.cast(pa.timestamp("us"))
    return values.to_pylist()
