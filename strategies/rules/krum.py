from typing import Any

import torch
from torch import Tensor

from fedpoison.gradients import Gradients, linalg
from fedpoison.gradients.base import MAX_PAIRWISE
from fedpoison.gradients.magnitudes import separations
from fedpoison.settings import PositiveCount
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Aggregate, Claims, TolerantRule, filtered
from fedpoison.strategies.tools.selection import lowest


class Krum(TolerantRule):
    """The row with the least sum of squared distances to its n − f − 2 nearest.

    Needs n ≥ 2f + 3. Blanchard et al., 2017. As Flower; ByzFL counts n − f − 1 neighbours.
    """

    name = "krum"
    _rejects_rows = True
    claims = Claims.BOUNDED | Claims.UNANIMOUS
    same_each_round = True
    max_rows = MAX_PAIRWISE

    def check(self, n: int) -> None:
        self._require(n >= 2 * self.tolerated + 3, "n ≥ 2f + 3", n)

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        scores = krum_scores(separations(gradients), self.tolerated)
        return filtered(gradients, lowest(scores, self._kept(len(gradients)), gradients))

    def _kept(self, n: int) -> int:
        return 1


class MultiKrum(Krum):
    """The plain mean of the `m` rows with the best Krum scores: n − f of them by default.

    Needs n ≥ 2f + 3. Blanchard et al., 2017. All rows are scored once, as in Flower.
    """

    name = "multi-krum"
    same_each_round = True
    m: PositiveCount | None = None

    def _kept(self, n: int) -> int:
        return min(self.m or n - self.tolerated, n)


def krum_scores(distances: Tensor, f: int) -> Tensor:
    """The scores' square roots, from (n, n) distances, with at least one neighbour."""
    return sorted_scores(torch.sort(distances).values, f)


def sorted_scores(nearest: Tensor, f: int) -> Tensor:
    """As `krum_scores`, where each row of distances increases."""
    neighbours = max(1, len(nearest) - f - 2)
    return linalg.norms(nearest[:, : neighbours + 1])
