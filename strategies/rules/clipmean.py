from typing import Any

import torch
from torch import Tensor

from fedpoison.gradients import Gradients
from fedpoison.gradients.magnitudes import balanced
from fedpoison.settings import Positive
from fedpoison.strategies.context import Context
from fedpoison.strategies.forcing import Chunks, Floor, Forced, Threshold, sums
from fedpoison.strategies.rule import Aggregate, Claims, Rule, weighted


class ClipMean(Rule):
    """The mean of the rows, each first clipped to a length of at most `radius`.

    (1/n) Σ min(1, radius/‖g‖)·g. Hoang, 2024, Definition 1.
    """

    name = "clipmean"
    claims = Claims.BOUNDED
    same_each_round = True
    radius: Positive = 1.0

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        if gradients.dtype != torch.float64:
            mean, weights = gradients._clipped_sum(self.radius, 1 / len(gradients))
            return Aggregate(mean, weights=weights)
        scaled = balanced(gradients)  # float64 rows can be so long that their norms overflow
        weights = scaled.clipping(self.radius) / len(gradients)
        return Aggregate(weighted(scaled.rows, weights).vector, weights=weights / scaled.units)

    def force(
        self, honest: Gradients, poisons: float, wanted: Tensor, floor: Floor | None
    ) -> Forced:
        return sums.force(honest, poisons, wanted, floor, self.radius)

    def _threshold(self, chunks: Chunks, floor: Floor | None) -> Threshold:
        return sums.threshold(chunks, floor, self.radius)
