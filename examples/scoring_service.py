"""A scoring service that counts its own predictions and takes late labels.

    pip install ".[prometheus]" fastapi gunicorn uvicorn-worker
    gunicorn --chdir examples scoring_service:app --preload --workers 4 \
        --worker-class uvicorn_worker.UvicornWorker --bind 127.0.0.1:8000
"""

import os

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from pydantic import BaseModel, Field

import streamcm
from streamcm.prometheus import StoreCollector

STORE = os.environ.get("STORE", "fraud.cm")

monitor = streamcm.Monitor(
    STORE,
    by=["country"],
    model="v7",
    threshold=0.5,
    presume=0,
    matures="120d",
    keep_ids="150d",
    flush_every="2s",
)
registry = CollectorRegistry()
registry.register(StoreCollector(STORE))
app = FastAPI()


class Payment(BaseModel):
    id: str = Field(min_length=1, max_length=64)
    amount: float = Field(ge=0, le=1e12)
    country: str = Field(pattern="^[A-Z]{2}$")


class Label(BaseModel):
    id: str = Field(min_length=1, max_length=64)
    is_fraud: bool


@app.post("/score")
async def score(payment: Payment):
    risk = payment.amount / (payment.amount + 200)  # your model goes here
    segment = {"country": payment.country}
    monitor.log_prediction(payment.id, y_score=risk, amount=payment.amount, segment=segment)
    return {"alert": risk >= monitor.threshold, "worker": os.getpid()}


@app.post("/label")
async def label(label: Label):
    monitor.log_label(label.id, label.is_fraud)


@app.get("/metrics")
def metrics():
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
