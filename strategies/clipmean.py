from typing import Any

from torch import Tensor

from fedpoison.gradients import Gradients
from fedpoison.settings import Positive
from fedpoison.strategies.rule import Aggregate, Context, Rule, weighted


class ClipMean(Rule):
    """The mean of the rows, each first clipped to a length of at most `radius`.

    (1/n) Σ min(1, radius/‖g‖)·g. Hoang, 2024, Definition 1.
    """

    name = "clipmean"
    radius: Positive = 1.0

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        return weighted(gradients, self.shrinkage(gradients) / len(gradients))

    def shrinkage(self, gradients: Gradients) -> Tensor:
        """What each row is multiplied by, (n,)."""
        return self.radius / gradients.norms().clamp(min=self.radius)
