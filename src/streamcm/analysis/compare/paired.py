"""Evidence from the payments that both models scored."""

import numpy as np

from streamcm.analysis.compare.arrival import PROMPT, age_of, arrival
from streamcm.analysis.compare.evidence import FRAUD, GENUINE, UNLABELLED, Evidence
from streamcm.analysis.compare.period import Period, threshold_for
from streamcm.counts.kernel import run_starts
from streamcm.counts.rows import Rows
from streamcm.outlook.ledger import divided
from streamcm.store.log_rows import in_order
from streamcm.store.logs import ROWS
from streamcm.store.payments import Payments
from streamcm.store.view import View
from streamcm.timeline.history import History
from streamcm.values.columns import Array


def paired(view: View, period: Period, same_alerts: bool) -> tuple[Evidence, float | None] | None:
    """With the challenger's threshold, if it was set. None if the two share too few payments."""
    settings, selection = period.timeline.settings, period.select()
    lowest = settings.bins.size
    if same_alerts:
        # The budget on the shared payments is not known yet, so this leaves room.
        ratio = max(period.traffic[1].sum() / period.traffic[0].sum(), 1)
        scores, budget = period.challenger_scores(), 2 * ratio * period.alerts(0)
        lowest = settings.bins.first_alert(threshold_for(budget, scores, settings.bins)) - 1
    rows, scored = _pairs(Payments(view, selection), period.models, lowest)
    if 2 * len(rows[0]) < max(scored, 1):
        return None

    elder = rows[period.elder]
    w = np.where(elder["w"] != 1, elder["w"], rows[1 - period.elder]["w"])
    money = w * np.maximum(rows[0]["amount"], rows[1]["amount"])
    decided = np.array([each["pred"] == settings.positive for each in rows])
    is_alert, threshold = decided.copy(), None
    if same_alerts:
        by_bin = np.bincount(rows[1]["bin"], w * (rows[1]["bin"] >= lowest), settings.bins.size)
        threshold = threshold_for(w @ decided[0], by_bin, settings.bins)
        is_alert[1] = rows[1]["bin"] >= settings.bins.first_alert(threshold)

    truth = np.where(elder["truth"] < 0, UNLABELLED, elder["truth"] == settings.positive)
    age = age_of(elder["time"] // settings.step, selection)
    label_time = np.maximum(elder["label_time"], elder["time"])
    is_prompt = age - age_of(label_time // settings.step, selection) <= PROMPT
    is_prompt &= label_time > elder["time"]  # else it has no time of its own
    is_live = _live_alerts(decided[period.elder], decided[1 - period.elder], age, is_prompt)

    # Counts alone take the reviews of a shadow's alerts for early chargebacks.
    is_shadow_alert = is_alert.any(0) & ~is_live
    is_reviewed = is_shadow_alert & (is_prompt | (truth == GENUINE))
    is_plain = is_reviewed.sum() <= 0.02 * is_shadow_alert.sum()
    is_plain &= w @ decided[period.elder] >= 0.98 * period.alerts(period.elder)  # all are shared
    is_plain &= (np.array([decided, is_alert])[:, period.elder] == is_live).all()
    recall = period.expected_recall(period.elder) if is_plain else None

    # The delays are learnt without the disputed payments, whose reviews are out of the ordinary.
    disputed = elder.where((is_alert[0] != is_alert[1]) | (decided[0] != decided[1]))
    for cells in disputed.cells(settings.step):
        period.timeline.piles()[0].add(cells.replace({"bin": None}).negated())
    history = History.recent(period.select())
    labels = arrival(selection, history, period.models[period.elder], period.waiting)

    kept = is_alert.any(0) | (truth == FRAUD)
    evidence = Evidence(
        age[kept], truth[kept], is_prompt[kept], is_live[kept], np.ones((2, kept.sum()), bool),
        is_alert[:, kept], np.ones(kept.sum()), np.array([w, w**2])[:, kept],
        np.array([money, _squares(money, truth == FRAUD)])[:, kept], np.tile(period.traffic.min(0), (2, 1)),
        (labels, labels), period.elder, recall,
    )  # fmt: skip
    return evidence, threshold


def _squares(money: Array, is_fraud: Array) -> Array:
    """Halfway to the mean of all frauds: a few labels may not have shown a large amount yet."""
    return np.asarray(money**2 + divided(money**2 @ is_fraud, is_fraud.sum())) / 2


def _pairs(payments: Payments, models: tuple[int, int], lowest: int) -> tuple[list[Rows], int]:
    """Each model's predictions for the shared payments that have an alert, a fraud's label, or a
    score of the challenger's from the bin `lowest` up. Then the most such pairs there could be."""
    notable = []
    for rows in payments.candidates(with_ids=False):
        is_notable = rows["pred"] == payments.settings.positive
        is_notable |= (rows["model"] == models[1]) & (rows["bin"] >= lowest)
        rows = Rows({name: rows[name] for name in ("h1", "h2", "time", "pred")})
        others = in_order(rows.where(~is_notable))
        notable += [rows.where(is_notable), others.where(payments.may_be_positive(others))]
    ids = in_order(Rows.concat(notable)) if notable else Rows({})
    sides: list[list[Rows]] = [[], []]
    scored = np.zeros(2, np.int64)
    for some in ids.where(run_starts(ids["h1"])).pieces(ROWS // 4):
        made = payments.outcomes(some)
        made = made.where(payments.is_chosen(made) & ~made["is_forgotten"])
        own = [made.where(made["model"] == model) for model in models]
        _, *shared = np.intersect1d(own[0]["payment"], own[1]["payment"], return_indices=True)
        scored += [len(each) for each in own]
        for side, each, at in zip(sides, own, shared, strict=True):
            side.append(each.where(at))
    return [Rows.concat(side) for side in sides], int(scored.min())


def _live_alerts(elder: Array, younger: Array, age: Array, is_prompt: Array) -> Array:
    """The decisions that reviews follow: the elder model's, up to any day on which they went over
    to the younger one's alerts."""
    groups = elder & ~younger, younger & ~elder, elder & younger
    rows, prompt = (
        np.cumsum([np.bincount(age, group * counted) for group in groups], 1)
        for counted in (1, is_prompt)
    )
    oldest = (prompt[1] - prompt[0]).argmax()
    due = rows[0, oldest] * divided(prompt[1:, oldest], rows[1:, oldest]).min()
    has_changed = prompt[0, oldest] + 1 < due / 4
    return np.where(has_changed & (age <= oldest), younger, elder)
