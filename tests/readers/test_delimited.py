import bz2
import gzip
import io
import random
import zipfile
from compression import zstd

import pytest

from streamcm.limits import LINE_BYTES
from streamcm.readers import Options

CLEAN = "id,amount,country\n007,1.5,NA\n7,20,FR\n"
KINDS = {"id": "id", "amount": "number", "country": "text"}
EXPECTED = {"id": ["007", "7"], "amount": [1.5, 20], "country": ["NA", "FR"]}


def zipped(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "two gzip members": gzip.compress(CLEAN[:25].encode()) + gzip.compress(CLEAN[25:].encode()),
    "zstd": zstd.compress(CLEAN[:25].encode()) + zstd.compress(CLEAN[25:].encode()),
    "bzip2": bz2.compress(CLEAN[:25].encode()) + bz2.compress(CLEAN[25:].encode()),
    "zip": zipped(**{"a.csv": CLEAN, "__MACOSX/._a.csv": "x"}),
    "zip of two": zipped(a=CLEAN[:29], b="id,amount,country\n" + CLEAN[29:]),
    "no last line end": CLEAN.rstrip(),
    "quotes": '"id","amount","country"\n"007","1.5","NA"\n"7","20","FR"\n',
    "spaces and quotes": 'id, amount, country\n007, 1.5, "NA" \n7, 20, FR\n',
    "empty rows": "\nid,amount,country\n\n007,1.5,NA\n,,\n  \n7,20,FR\n\n",
    "a row of spaces": CLEAN + " , , \n",
    "title": "Payments, by country\nid,42\n\n" + CLEAN,
    "excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "header spelling": CLEAN.replace("id,amount", "ID , Amount"),
    "delimiter ends rows": "id,amount,country\n007,1.5,NA,\n7,20,FR,\n",
    "delimiter ends header": CLEAN.replace("country", "country,"),
    "line break in header": 'id,"a\nb",amount,country\n007,,1.5,NA\n7,,20,FR\n',
    "inch marks": 'id,item,amount,country\n007,5" disk,1.5,NA\n7,"a\nb",20,FR\n',
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, content):
    assert read(content, **KINDS) == EXPECTED


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("batching", "letters", "quote"),
    [
        ("many batches", 'a,"\n', '""'),
        ("many batches", 'a,"', '\\"'),
        ("one batch", 'a,"\n\\', '""'),
        ("one batch", 'a,"\n', '\\"'),
    ],
    indirect=["batching"],
)
def test_a_quote_in_a_field_is_doubled_or_escaped_as_by_spark(read, seed, letters, quote):
    rng = random.Random(seed)
    notes = ["".join(rng.choices(letters, k=rng.randrange(6))) for _ in range(60)]
    rows = (f'"{note.replace('"', quote)}",\\N,{n}\n' for n, note in enumerate(notes))
    assert read("note,y,n\n" + "".join(rows), note="text", y="label", n="number") == {
        "note": [note.strip() or None for note in notes],
        "y": [None] * 60,
        "n": list(range(60)),
    }


def test_a_row_is_kept_when_only_unwanted_cells_are_filled(read):
    assert read("y,note\n1,a\n,b\n,\n", y="label") == {"y": [1, None]}


def test_a_header_alone_gives_no_rows(read):
    assert read("a,b", a="id") == {"a": []}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(read, refusal, encoding):
    content = "city,n\nParis,1\nZürich,2\n".encode(encoding)
    assert "not UTF-8: name its encoding with `encoding`" in refusal(content, city="text")
    assert read(content, Options(encoding=encoding), city="text") == {"city": ["Paris", "Zürich"]}


def test_a_wrong_named_encoding_is_refused(refusal):
    assert "not ascii" in refusal("a\né\n", Options(encoding="ascii"), a="id")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "data: the file is empty"),
        ("Title\nA;c\n1;2\n", "data: there is no column 'b'; the columns are 'A', 'c'"),
        ("a,b,b\n1,2,3\n", "data: 2 columns are named 'b'"),
        ("a,b\n1,2\n3", "data, line 3: the header has 2 fields and this row has 1"),
        ("a,b\n1,2,3\n", "data, line 2: the header has 2 fields and this row has 3"),
        ('a,b\n1,x\n2,"y\n3,z\n', "data, line 3: a quote is not closed"),
        ('a,b\n1,x\n2,"y\n', "data, line 3: a quote is not closed"),
        ('a,b\n1,"x\n2,"y\n3,z\n', "data, line 2: a quote is not closed"),
        ('T\r\n\r\na,b\r\n1,"x\r\ny"\r\n\r\nno,z\r\n', "data, line 7: column 'a' is 'no', which"),
        (zstd.compress(b"a,b\n1,2\n" * 9)[:-3], "data: the file is damaged, cut short"),
        (bz2.compress(b"a,b\n1,2\n" * 9)[:-12], "data: the file is damaged, cut short"),
        (zipped(a="a,b\n1,2\n")[:-9], "data: not a readable xlsx workbook or zip archive"),
        (zipped(a="a,b\nx,2\n"), "data/a, line 2: column 'a' is 'x'"),
        (gzip.compress(b"a,b\n1,2\n" * 9)[:-12], "data: the file is damaged, cut short"),
    ],
)
def test_a_broken_file_is_refused_with_its_place_and_cause(refusal, content, message):
    assert refusal(content, a="number", b="id").startswith(message)


@pytest.mark.parametrize("batching", ["one batch"], indirect=True)
class TestAtFullSize:
    def test_a_line_is_refused_only_past_the_limit(self, read, refusal):
        fits = "a,b\n1,x\n2," + "x" * (LINE_BYTES - 2)
        assert read(fits + "\n", a="number") == {"a": [1, 2]}
        assert refusal(fits + "x\n", a="number").startswith("data, line 3: longer than the limit")

    def test_a_million_empty_or_whole_cells_do_not_set_a_type(self, read):
        result = read(
            "y,amount\n" + ",1234\n" * 1_000_000 + "yes,0.5\n", y="label", amount="number"
        )
        assert result == {"y": [None] * 1_000_000 + [1], "amount": [1234] * 1_000_000 + [0.5]}
