"""What two models did and what is known of it, in one form for both ways to compare them."""

import dataclasses

import numpy as np

from streamcm.analysis.compare.arrival import Arrival
from streamcm.values.columns import Array

UNLABELLED, GENUINE, FRAUD = -1, 0, 1


@dataclasses.dataclass(frozen=True)
class Evidence:
    """A line is one payment, or several that are alike. Where there are two of something, the
    champion's comes first. Of payments with no alert, only the frauds are needed."""

    age: Array
    truth: Array
    is_prompt: Array  # its label came within PROMPT days
    is_live_alert: Array  # so its label comes as those of alerts do
    is_scored: Array  # by model and line
    is_alert: Array  # by model and line
    n: Array
    w: Array  # by line, the sum of the weights, and then the sum of their squares
    money: Array  # the same of weight × amount
    traffic: Array  # by model and age, the weight of all its payments
    arrivals: tuple[Arrival, Arrival]  # of the champion's lines, and of the others
    anchor: int = 0  # the model whose own final figures are the best known
    expected_recall: float | None = None  # its own, as `metrics` has it

    @property
    def is_paired(self) -> bool:
        return bool(self.is_scored.all())

    @property
    def is_disputed(self) -> Array:
        """Whether both models scored it, and only one raised an alert."""
        return np.asarray(self.is_scored.all(0) & (self.is_alert[0] != self.is_alert[1]))

    @property
    def awaits_review(self) -> Array:
        """The challenger's own alerts that have no label."""
        return np.asarray(self.is_disputed & self.is_alert[1] & (self.truth == UNLABELLED))

    @property
    def unknown(self) -> str | None:
        return self.arrivals[0].unknown or self.arrivals[1].unknown

    def at_best_for(self, model: int) -> Evidence:
        """As if that model's own unlabelled alerts were all frauds, and no other payment were."""
        is_own = self.is_disputed & self.is_alert[model]
        complete = Arrival.complete(self.traffic.shape[1])
        complete = dataclasses.replace(complete, dispersion=self.arrivals[0].dispersion)
        truth = np.where(self.truth == UNLABELLED, is_own, self.truth)
        return dataclasses.replace(self, truth=truth, arrivals=(complete, complete))
