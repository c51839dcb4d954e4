"""The accumulators in memory. Our side validates its input; peers have validation off."""

import boost_histogram as bh
import numpy as np
import polars as pl
import pyarrow as pa
import torch
from river import metrics as river
from sklearn.metrics import confusion_matrix
from torchmetrics import classification

from benchmarks.harness import compare
from streamcm import ConfusionMatrix, ScoreHistogram

ROWS = 10_000_000


def labels(classes, rows, seed=0):
    random = np.random.default_rng(seed)
    truth = random.integers(0, classes, rows)
    return truth, np.where(random.random(rows) < 0.7, truth, random.integers(0, classes, rows))


def ours(truth, prediction, w=None):
    cm = ConfusionMatrix()
    cm.update_many(truth, prediction, w)
    return cm.to_numpy()


def with_polars(frame, classes):
    counts = frame.group_by("t", "p").len().sort("t", "p")
    return counts["len"].to_numpy().reshape(classes, classes)


def torch_metric(classes):
    if classes == 2:
        return classification.BinaryConfusionMatrix(validate_args=False)
    return classification.MulticlassConfusionMatrix(classes, validate_args=False)


def one_row():
    rows = list(zip(*(column.tolist() for column in labels(2, 300_000)), strict=True))

    def updates(cm):
        update = cm.update
        for truth, prediction in rows:
            update(truth, prediction)
        return cm

    compare(
        "one `update`",
        lambda: updates(ConfusionMatrix()).tp,
        {"river": lambda: updates(river.ConfusionMatrix())[1][1]},
        2,
        per=len(rows),
    )

    def reads(update, precision, recall):
        for truth, prediction in rows:
            update(truth, prediction)
            last = precision(), recall()
        return last

    def with_river():
        cm = river.ConfusionMatrix()
        return reads(cm.update, river.Precision(cm).get, river.Recall(cm).get)

    def with_ours():
        cm = ConfusionMatrix()
        return reads(cm.update, cm.precision, cm.recall)

    compare(
        "one `update`, then precision and recall",
        with_ours,
        {"river": with_river},
        2,
        per=len(rows),
    )


def batch(classes, target, peers=None):
    truth, prediction = labels(classes, ROWS)
    frame = pl.DataFrame({"t": truth, "p": prediction})
    tensors = torch.from_numpy(prediction), torch.from_numpy(truth)

    def with_torch():
        metric = torch_metric(classes)
        metric.update(*tensors)
        return metric.compute().numpy()

    ways = {
        "torchmetrics": with_torch,
        "Polars": lambda: with_polars(frame, classes),
        "scikit-learn": lambda: confusion_matrix(truth, prediction),
    }
    name = "0/1 int64" if classes == 2 else f"{classes:,} classes"
    compare(f"batch, {name}", lambda: ours(truth, prediction), {k: ways[k] for k in peers}, target)


def text():
    names = pa.array(["fraud", "ok", "review"])
    truth, prediction = (names.take(column) for column in labels(3, ROWS))
    frame = pl.DataFrame({"t": truth, "p": prediction})
    peers = {"Polars": lambda: with_polars(frame, 3)}
    compare("batch, text labels in Arrow", lambda: ours(truth, prediction), peers, 1)
    peers = {"Polars": lambda: with_polars(pl.DataFrame({"t": truth, "p": prediction}), 3)}
    compare("the same, if Polars starts from Arrow too", lambda: ours(truth, prediction), peers)
    coded = truth.dictionary_encode(), prediction.dictionary_encode()
    enums = frame.cast(pl.Enum(names.to_pylist()))
    peers = {"Polars": lambda: with_polars(enums, 3)}
    compare("the same, as dictionaries", lambda: ours(*coded), peers)


def small_batches():
    truth, prediction = labels(2, 100)
    tensors = torch.from_numpy(prediction), torch.from_numpy(truth)

    def repeated(accumulator, update, *columns):
        for _ in range(3000):
            getattr(accumulator, update)(*columns)
        return accumulator

    compare(
        "batch of 100 rows",
        lambda: repeated(ConfusionMatrix(), "update_many", truth, prediction).to_numpy(),
        {"torchmetrics": lambda: repeated(torch_metric(2), "update", *tensors).compute().numpy()},
        2,
        per=3000,
    )


def scores():
    random = np.random.default_rng(0)
    truth, score = (random.random(ROWS) < 0.01).astype(np.int64), random.beta(0.5, 5, ROWS)

    def with_ours():
        histogram = ScoreHistogram()
        histogram.update_many(truth, score)
        return histogram.at(0.5).to_numpy()[:, 1]

    def with_boost(threads):
        axes = bh.axis.Integer(0, 2, underflow=False, overflow=False), bh.axis.Regular(1000, 0, 1)
        histogram = bh.Histogram(*axes, storage=bh.storage.Int64())
        return histogram.fill(truth, score, threads=threads).view()[:, 500:].sum(1)

    peers = {
        "boost-histogram": lambda: with_boost(None),
        "boost-histogram on threads": lambda: with_boost(0),
    }
    compare("scores into the default edges", with_ours, peers, 1)


def main():
    one_row()
    batch(2, 2.5, ["Polars", "torchmetrics"])
    batch(10, 2.5, ["torchmetrics"])
    batch(10, 2, ["Polars"])
    batch(1000, 25, ["scikit-learn"])
    batch(1000, 2, ["torchmetrics"])
    text()
    small_batches()
    scores()
