from typing import Any

import torch
from torch import Tensor

from fedpoison.gradients import Gradients, linalg
from fedpoison.gradients.magnitudes import FAR, balanced
from fedpoison.settings import Iterations, Positive
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Aggregate, Claims, Rule


class CenteredClipping(Rule):
    """The last aggregate, plus the mean of the differences from it, each clipped to `radius`.

    It starts from zero, and repeats that `iterations` times a round. Karimireddy et al., 2021.
    """

    name = "centered-clipping"
    claims = Claims.BOUNDED
    radius: Positive = 1.0
    iterations: Iterations = 1

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        centre = state
        if centre is None:
            centre = torch.zeros(gradients.dim, dtype=torch.float64, device=gradients.device)
        if gradients.dtype != torch.float64 or (scaled := balanced(gradients)).rows is gradients:
            centre, weights = self._moved(centre, gradients, self.radius)
        else:
            reach = (scaled.units * scaled.norms).max().clamp(max=self.radius)
            unit = linalg.power_of_two(reach.maximum(centre.abs().max()))
            rows, shortened = scaled.seen_from(unit)
            centre, weights = self._moved(centre / unit, rows, (self.radius / unit).clamp(max=FAR))
            centre, weights = linalg.saturated(centre * unit), weights * shortened
        return Aggregate(centre, state=centre.clone(), weights=weights)

    def _moved(
        self, centre: Tensor, rows: Gradients, radius: float | Tensor
    ) -> tuple[Tensor, Tensor]:
        weights = 0 * rows.equal_weights()
        for _ in range(self.iterations):
            pull = radius / rows.distances(centre).clamp(min=radius) / len(rows)
            centre = (1 - pull.sum()) * centre + rows.weighted_sum(pull)
            weights = (1 - pull.sum()) * weights + pull
        return centre, weights
