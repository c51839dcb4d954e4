"""A river model on the Phishing data set that river ships, with labels two days late.

The pages and their labels are real (the Website Phishing data of the UCI Machine Learning
Repository). The data has no times, so these are simulated: a page every 20 minutes.
"""

import datetime as dt

from river import datasets, linear_model, preprocessing
from river.compose import Discard

import streamcm

start = dt.datetime(2026, 3, 2)
pages = (
    (x | {"seen": start + i * dt.timedelta(minutes=20)}, y)
    for i, (x, y) in enumerate(datasets.Phishing())
)
model = Discard("seen") | preprocessing.StandardScaler() | linear_model.LogisticRegression()

timeline = streamcm.Timeline(every="1d", threshold=0.5)
streamcm.river.evaluate(pages, model, timeline, moment="seen", delay=dt.timedelta(days=2))

for row in timeline.metrics(every="1w").to_pylist():
    week, precision, recall = row["window_start"], row["precision"], row["recall"]
    print(f"week of {week:%d %B}: precision {precision:.2f}, recall {recall:.2f}")
print(timeline.matrix())
