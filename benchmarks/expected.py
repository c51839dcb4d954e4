"""How close the expected recall of the latest three weeks comes to the final one, by simulation."""

import numpy as np

from streamcm import Timeline

START, DAYS, DAY = np.datetime64("2026-01-01", "us"), 150, 86_400e6
SPAN = {"as_of": START + np.timedelta64(DAYS, "D"), "last": "21d"}

# The days until a missed fraud is charged back.
DELAYS = {
    "lognormal": lambda random, n: random.lognormal(np.log(20), 0.7, n),
    "exponential": lambda random, n: random.exponential(25, n),
    "uniform": lambda random, n: random.uniform(2, 60, n),
    "two humps": lambda random, n: np.abs(random.normal(random.choice([8, 45], n), 4)),
}


def simulated(shape, drop, seed, presume=0, weight=None, only_known=False):
    """85 frauds a day, overdispersed. Returns them with the final (recall, precision) of SPAN."""
    random = np.random.default_rng([seed, list(DELAYS).index(shape), int(drop * 100)])
    rhythm = 1 + 0.15 * np.sin(np.arange(DAYS) * 2 * np.pi / 7)
    frauds = random.poisson(85 * rhythm * random.gamma(150, 1 / 150, DAYS))
    genuine = random.poisson(250 * rhythm)
    day = np.concatenate([np.repeat(np.arange(DAYS), counts) for counts in (frauds, genuine)])
    is_fraud, recent = np.arange(len(day)) < frauds.sum(), day >= DAYS - 21
    recall = random.beta(0.53 * 150, 0.47 * 150, DAYS)[day] * (1 - drop * recent)
    alert = random.random(len(day)) < np.where(is_fraud, recall, 0.036)

    # Alerts are reviewed within hours, but one fraud in twenty only shows at its chargeback.
    late = np.minimum(DELAYS[shape](random, len(day)), 90)
    is_reviewed = alert & ~(is_fraud & (random.random(len(day)) < 0.05))
    time = START + ((day + random.random(len(day))) * DAY).astype("m8[us]")
    delay = np.where(is_reviewed, random.exponential(0.2, len(day)), late)
    label_time = time + (delay * DAY).astype("m8[us]")
    has_label = (is_fraud | alert | (presume is None)) & ~(
        only_known & (label_time >= SPAN["as_of"])
    )

    timeline = Timeline(presume=presume, matures="120d")
    timeline.update_many(
        np.where(has_label, is_fraud, np.nan),
        alert,
        time=time,
        label_time=label_time,
        w=weight and np.full(len(day), weight),
    )
    return timeline, (alert[recent & is_fraud].mean(), is_fraud[recent & alert].mean())


def trial(shape, drop, seed):
    timeline, final = simulated(shape, drop, seed)
    return timeline.metrics("all", **SPAN).to_pylist()[0], final


def main(seeds=range(1000, 1300)):
    print(
        f"{len(seeds)} simulated runs a row. Errors are mean absolute; cover is of 95% intervals."
    )
    print(
        "| delay | drop | observed recall: error | expected: error | cover | precision: error | cover |"
    )
    for shape in DELAYS:
        for drop in (0, 0.3):
            rows, finals = zip(*(trial(shape, drop, seed) for seed in seeds), strict=True)
            column = {name: np.array([row[name] for row in rows]) for name in rows[0]}
            recall, precision = np.transpose(finals)
            cells = [shape, f"{drop:.0%}", f"{np.abs(column['recall'] - recall).mean():.3f}"]
            for name, final in (("recall_expected", recall), ("precision_expected", precision)):
                covered = (column[f"{name}_low"] <= final) & (final <= column[f"{name}_high"])
                cells += [f"{np.abs(column[name] - final).mean():.3f}", f"{covered.mean():.0%}"]
            print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
