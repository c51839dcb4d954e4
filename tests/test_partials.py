import pickle
import subprocess
import sys

import pytest
from support import T0, counted, payments, timeline_of

from streamcm import ConfusionMatrix, InputError, RowError, ScoreHistogram, Timeline
from streamcm.partials import Job, pack, unpack

COLUMNS = {"y_true": "is_fraud", "y_score": "score", "time": "ts", "amount": "amount"}
LABELS = {"y_true": "truth", "y_pred": "guess"}


def by_country(**settings):
    return Timeline(by=["country"], threshold=0.5, **settings)


def test_packed_partials_add_up_to_the_whole_and_leave_the_template_empty():
    table, template = payments(), by_country()
    job = pickle.loads(pickle.dumps(Job.of(template, COLUMNS)))
    shards = [[table[:700], table[700:900]], [], [table[900:900]], [table[900:]]]
    assert job.total(pack(job.count(shard)) for shard in shards) == counted(table)
    assert template.n == job.template.n == 0


def test_no_partials_give_an_empty_accumulator_with_the_templates_settings():
    total = Job.of(by_country(every="1d", model="v7"), COLUMNS).total([])
    assert (total.n, total.every, total.model, total.threshold) == (0, "1d", "v7", 0.5)


def test_a_segment_is_in_the_column_of_its_name_unless_it_is_given_another():
    template = Timeline(by=["country", "channel"])
    job = Job.of(template, LABELS | {"time": "ts", "segment": {"country": "card_country"}})
    assert job.columns == ["truth", "guess", "ts", "card_country", "channel"]


def test_a_column_that_serves_twice_is_shipped_once():
    assert Job.of(ConfusionMatrix(), {"y_true": "a", "y_pred": "a", "w": None}).columns == ["a"]


def test_none_for_the_truth_counts_unlabelled_rows():
    timeline = Job.of(by_country(), COLUMNS | {"y_true": None}).count([payments(50)])
    assert timeline.metrics("all")["unlabelled"].to_pylist() == [50]


def used(accumulator, *row, **keywords):
    accumulator.update(*row, **keywords)
    return accumulator


@pytest.mark.parametrize(
    "template",
    [
        used(ConfusionMatrix(), 1, 0),
        used(ConfusionMatrix(), 1, 0, w=0),
        used(ConfusionMatrix(missing="skip"), None, 0),
        used(ScoreHistogram(), 1, 0.5),
        used(Timeline(), None, 1, time=T0),
        timeline_of([[1, 0], [0, 0]]),
    ],
)
def test_a_template_with_counts_is_refused(template):
    with pytest.raises(InputError, match="template has counts"):
        Job.of(template, LABELS)


@pytest.mark.parametrize(
    ("template", "columns", "message"),
    [
        (Timeline, COLUMNS, "expected an empty ConfusionMatrix"),
        (Timeline(), COLUMNS, "`y_score` needs a `threshold`"),
        (Timeline(), LABELS, "time is missing"),
        (by_country(), COLUMNS | {"segment": ["country"]}, "expected a dict"),
        (by_country(), COLUMNS | {"segment": {"city": "city"}}, r"but by is \['country'\]"),
        (by_country(), COLUMNS | {"w": [1, 2]}, "w is a list; expected a column name"),
    ],
)
def test_what_needs_no_row_is_refused_before_any_is_read(template, columns, message):
    with pytest.raises(InputError, match=message):
        Job.of(template, columns)


def test_a_keyword_that_update_many_lacks_is_refused():
    with pytest.raises(TypeError, match="'time'"):
        Job.of(ConfusionMatrix(), LABELS | {"time": "ts"})


def test_a_misspelt_column_lists_those_that_there_are():
    with pytest.raises(InputError, match="'guess' for y_pred: the columns are 'truth', 'Guess'"):
        Job.of(ConfusionMatrix(), LABELS).check_columns(["truth", "Guess"])


def test_a_model_name_in_place_of_a_column_is_sent_to_the_template():
    with pytest.raises(InputError, match="constant model goes in the template"):
        Job.of(by_country(), COLUMNS | {"model": "v7"}).check_columns(payments(1).column_names)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("score", 1.5, r"^column 'score' is 1\.5, outside \[0, 1\]"),
        ("is_fraud", 2, "^column 'is_fraud' is 2, which is not among the labels"),
        ("ts", "soon", "^column 'ts' is 'soon', which is not an ISO 8601"),
        ("country", "x" * 2000, "^column 'country' is 'xxx.*over 1,024 bytes"),
    ],
    ids=["score", "label", "time", "segment"],
)
def test_a_bad_row_is_named_by_its_column_and_value(column, value, message):
    with pytest.raises(RowError, match=message) as refusal:
        Job.of(by_country(), COLUMNS).count([payments(1).to_pydict() | {column: [value]}])
    with pytest.raises(RowError, match=message):
        unpack(pack(refusal.value))
    assert refusal.value.value == value


@pytest.mark.parametrize(("engine", "package"), [("spark", "pyspark"), ("dask", "dask")])
def test_a_missing_engine_says_how_to_install_it(engine, package):
    code = (
        f"import sys; sys.modules['{package}'] = None; import streamcm\n"
        f"streamcm.{engine}.accumulate(None, streamcm.ConfusionMatrix())"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f'pip install ".[{engine}]"' in done.stderr
