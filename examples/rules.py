"""A rule of one's own.

fedpoison compare --strategy examples/rules.py:Shortest,nnm+examples/rules.py:Shortest --attack ipm
"""

from typing import Any

from fedpoison.gradients import Gradients
from fedpoison.strategies import Aggregate, Context, TolerantRule


class Shortest(TolerantRule):
    """The mean of the rows that are no longer than the (n − f)-th shortest."""

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        norms = gradients.norms()
        kept = (norms <= norms.kthvalue(len(gradients) - self.tolerated).values).double()
        weights = kept / kept.sum()
        return Aggregate(gradients.weighted_sum(weights), weights=weights)
