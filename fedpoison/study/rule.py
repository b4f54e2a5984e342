"""Your defence. Try it with `fedpoison check rule.py:NearMedian`."""

from typing import Any

from fedpoison.gradients import Gradients
from fedpoison.strategies import Aggregate, Context, TolerantRule


class NearMedian(TolerantRule):
    """The mean of the n − f rows that are nearest the coordinate-wise median."""

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        distances = gradients.distances(gradients.median())
        kept = distances.argsort().argsort() < len(gradients) - self.tolerated  # even if some tie
        weights = kept.double() / kept.sum()
        return Aggregate(gradients.weighted_sum(weights), weights=weights, rejected=~kept)
