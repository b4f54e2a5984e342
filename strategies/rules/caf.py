from typing import Any

import numpy as np
import torch

from fedpoison.gradients import Gradients
from fedpoison.gradients.base import MAX_PAIRWISE
from fedpoison.gradients.magnitudes import separations
from fedpoison.gradients.spectrum import top_direction
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Aggregate, Claims, TolerantRule, weighted


class CAF(TolerantRule):
    """Filter along the top covariance direction, and keep the mean that varied least.

    Each pass multiplies a row's weight by 1 − τ/max τ, where τ is its squared projection and the
    maximum is over rows that still have weight, until the weights sum to at most n − 2f.
    Needs 2f < n. Allouah et al., 2025. The direction is exact; ByzFL takes one power iteration.
    """

    name = "caf"
    claims = Claims.BOUNDED | Claims.UNANIMOUS
    same_each_round = True
    max_rows = MAX_PAIRWISE

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        distances, weights = separations(gradients).cpu().numpy(), np.ones(len(gradients))
        best, least = weights / len(weights), float("inf")
        while weights.sum() > len(gradients) - 2 * self.tolerated:
            shares, alive = weights / weights.sum(), weights > 0
            deviation, projections = top_direction(distances[alive][:, alive], shares[alive])
            if deviation < least:
                best, least = shares, deviation
            if not projections.any():
                break
            kept = 1 - projections / projections.max()
            weights[alive] *= kept * (kept > 1e-9)  # copies of the farthest row go with it
        return weighted(gradients, torch.from_numpy(best).to(gradients.device))
