"""What Spark and Dask both have to do. Their test files subclass it and say how."""

import datetime as dt
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score
from support import T0, counted, payments

from streamcm import ConfusionMatrix, InputError, RowError, ScoreHistogram, Timeline

COLUMNS = {"y_true": "is_fraud", "y_score": "score", "time": "ts", "amount": "amount"}
MANUAL = Path(__file__).parents[2] / "docs" / "distributed.md"


def by_country(**settings):
    return Timeline(by=["country"], threshold=0.5, **settings)


def run_manual(engine, **namespace):
    """The plain Python blocks and those for this engine, in order. Returns their variables."""
    for block in re.findall(
        rf"^```python(?: {engine})?\n(.*?)^```", MANUAL.read_text(), re.M | re.S
    ):
        exec(block, namespace)
    return namespace


class EngineRules:
    """Needs the fixtures `accumulate`, and `frame`, which makes a partition of each table."""

    def test_a_tree_of_partitions_some_empty_gives_the_counts_of_one_process(
        self, accumulate, frame
    ):
        table = payments(3000).sort_by("country")  # so that the shards see different segments
        shards = [table[:0], *(table[i : i + 300] for i in range(0, 3000, 300)), table[:0]]
        total = accumulate(frame(*shards), by_country(model="v7"), **COLUMNS, w="weight")
        assert total == counted(table, weighted=True, model="v7")
        expected = confusion_matrix(
            table["is_fraud"], table["score"].to_numpy() >= 0.5, sample_weight=table["weight"]
        )
        assert total.matrix().to_numpy().tolist() == expected.tolist()

    def test_empty_input_gives_an_empty_accumulator(self, accumulate, frame):
        empty = frame(payments()[:0])
        assert accumulate(empty, by_country(), **COLUMNS) == by_country()
        assert accumulate(empty, ConfusionMatrix(), y_true="is_fraud", y_pred="is_fraud").n == 0

    def test_shards_that_saw_different_labels_are_aligned(self, accumulate, frame):
        truth, guess = list("ccdcc" + "abaaa"), list("cdccc" + "aabba")
        table = pa.table({"is.true": truth, "the `guess`": guess, "w": [1.0] * 10})
        for w in (None, "w"):
            cm = accumulate(
                frame(table[:5], table[5:]),
                ConfusionMatrix(),
                y_true="is.true",
                y_pred="the `guess`",
                w=w,
            )
            assert cm.labels == list("abcd")
            assert cm.to_numpy().tolist() == confusion_matrix(truth, guess).tolist()

    def test_a_histogram_has_the_area_of_its_scores(self, accumulate, frame):
        table = payments()
        table = table.append_column("coarse", [table["score"].to_numpy().round(2)])
        scores = accumulate(
            frame(table[:900], table[900:]), ScoreHistogram(), y_true="is_fraud", y_score="coarse"
        )
        assert scores.roc_auc() == pytest.approx(roc_auc_score(table["is_fraud"], table["coarse"]))

    @pytest.mark.parametrize("kind", [np.float64, np.float32])
    def test_scores_on_and_beside_every_edge_fall_in_their_bins(self, accumulate, frame, kind):
        edges = ScoreHistogram().edges
        on = edges.astype(kind)
        values = np.concatenate([on, np.nextafter(on, kind(0)), np.nextafter(on, kind(1))])
        df = frame(pa.table({"y": np.ones(len(values), int), "score": values}))
        curve = accumulate(df, ScoreHistogram(), y_true="y", y_score="score").curve()
        assert curve["tp"].to_pylist() == (values >= edges[:, None]).sum(1).tolist()

    def test_decimal_float32_and_nullable_columns_keep_their_exact_values(self, accumulate, frame):
        table = pa.table(
            {
                "truth": [True, None, False],
                "exact": pa.array(map(Decimal, ["0.700", "0.699", "0.100"]), pa.decimal128(9, 3)),
                "single": pa.array([0.7, 0.75, 0.1], pa.float32()),  # its 0.7 is 0.69999999
                "ts": [T0] * 3,
                "shop": [7, None, 7],
                "version": ["v1", "v1", "v2"],
            }
        )
        shown = ["model", "store", "tp", "fn", "tn", "unlabelled"]
        for score, caught in (("exact", 1), ("single", 0)):
            timeline = accumulate(
                frame(table), Timeline(by="store", threshold=0.7), y_true="truth", y_score=score,
                time="ts", segment={"store": "shop"}, model="version",
            )  # fmt: skip
            rows = timeline.metrics(by="store").select(shown).to_pylist()
            assert [tuple(row.values()) for row in rows] == [
                ("v1", "7", caught, 1 - caught, 0, 0),
                ("v1", None, 0, 0, 0, 1),
                ("v2", "7", 0, 0, 1, 0),
            ]

    def test_late_labels_are_counted_from_when_they_came(self, accumulate, frame):
        day = dt.timedelta(days=1)
        table = pa.table(
            {"y": [1, None], "alert": [0, 0], "ts": [T0, T0], "known": [T0 + 9 * day, None]}
        )
        template = Timeline(presume=0, matures="30d")
        timeline = accumulate(
            frame(table), template, y_true="y", y_pred="alert", time="ts", label_time="known"
        )
        assert timeline.matrix(as_of=T0 + day).to_numpy().tolist() == [[2, 0], [0, 0]]
        assert timeline.matrix().to_numpy().tolist() == [[1, 0], [1, 0]]

    @pytest.mark.parametrize("zone", [None, "America/New_York"])
    def test_times_fall_in_utc_windows_with_or_without_a_zone(self, accumulate, frame, zone):
        # The last two are both 01:30 in New York, where the clocks go back between them.
        utc = ["1969-12-31T23:59:59.999999", "2026-11-01T05:30", "2026-11-01T06:30"]
        times = pa.array(utc).cast(pa.timestamp("us")).cast(pa.timestamp("us", zone))
        df = frame(pa.table({"y": [1, 0, 1], "ts": times}))
        for decision in ("y_pred", "y_score"):
            timeline = accumulate(
                df, Timeline(threshold=0.5), y_true="y", time="ts", **{decision: "y"}
            )
            starts = timeline.to_arrow()["window_start"].to_pylist()
            assert [f"{start:%Y-%m-%dT%H}" for start in starts] == [time[:13] for time in utc]

    def test_a_bad_row_deep_in_the_tree_is_our_error_with_its_column_and_value(
        self, accumulate, frame
    ):
        shards = [pa.table({"y": [1], "risk": [1.5 if i == 3 else 0.5]}) for i in range(9)]
        with pytest.raises(RowError, match=r"^column 'risk' is 1\.5, outside \[0, 1\]"):
            accumulate(frame(*shards), ScoreHistogram(), y_true="y", y_score="risk")

    def test_a_missing_label_is_an_error_or_skipped_as_the_template_says(self, accumulate, frame):
        df = frame(pa.table({"y": [1, None, None], "alert": [1, 1, 1]}))
        with pytest.raises(RowError, match=r"^column 'y' is .*a missing label"):
            accumulate(df, ConfusionMatrix(), y_true="y", y_pred="alert")
        cm = accumulate(df, ConfusionMatrix(missing="skip"), y_true="y", y_pred="alert")
        assert (cm.tp, cm.skipped) == (1, 2)

    def test_a_misspelt_column_lists_those_that_there_are(self, accumulate, frame):
        with pytest.raises(InputError, match="'scroe' for y_score: the columns are 'id', 'ts', "):
            accumulate(frame(payments(5)), by_country(), **COLUMNS | {"y_score": "scroe"})

    def test_another_kind_of_frame_is_refused(self, accumulate):
        with pytest.raises(InputError, match=r"is a pyarrow\.Table; expected a \w+ DataFrame"):
            accumulate(payments(5), by_country(), **COLUMNS)
