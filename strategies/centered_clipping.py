from typing import Any

import torch

from fedpoison.gradients import Gradients
from fedpoison.settings import Positive, PositiveCount
from fedpoison.strategies.rule import Aggregate, Context, Rule


class CenteredClipping(Rule):
    """The last aggregate, plus the mean of the differences from it, each clipped to `radius`.

    It starts from zero, and repeats that `iterations` times a round. Karimireddy et al., 2021.
    """

    name = "centered-clipping"
    radius: Positive = 1.0
    iterations: PositiveCount = 1

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        centre = state
        if centre is None:
            centre = torch.zeros(gradients.dim, dtype=torch.float64, device=gradients.device)
        weights = 0 * gradients.equal_weights()
        for _ in range(self.iterations):
            pull = self.radius / gradients.distances(centre).clamp(min=self.radius) / len(gradients)
            centre = (1 - pull.sum()) * centre + gradients.weighted_sum(pull)
            weights = (1 - pull.sum()) * weights + pull
        return Aggregate(centre, state=centre.clone(), weights=weights)
