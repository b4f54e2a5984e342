"""A rule of one's own.

fedpoison compare --strategy examples/rules.py:Shortest,nnm+examples/rules.py:Shortest --attack ipm
"""

from typing import Any

from fedpoison.gradients import Gradients
from fedpoison.strategies import Aggregate, Context, TolerantRule


class Shortest(TolerantRule):
    """The mean of the n − f shortest rows."""

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        norms = gradients.norms()
        kept = (norms.argsort().argsort() < len(gradients) - self.tolerated).double()
        weights = kept / kept.sum()
        return Aggregate(gradients.weighted_sum(weights), weights=weights)
