from typing import Any

import torch

from fedpoison.gradients import Dense, Gradients
from fedpoison.gradients.base import MAX_PAIRWISE
from fedpoison.gradients.spectrum import top_projections
from fedpoison.settings import Iterations, Positive, PositiveCount
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Aggregate, Claims, TolerantRule, filtered
from fedpoison.strategies.tools.selection import lowest


class DnC(TolerantRule):
    """Divide and conquer: drop the rows that stand out along a top singular vector.

    On each of `iterations` random sets of `coordinates`, the ⌊c·f⌋ largest squared projections are
    dropped. The survivors are averaged or, if there are none, the rows dropped least often.
    Needs 2f < n and c·f < n. Shejwalkar and Houmansadr, 2021.
    """

    name = "dnc"
    _rejects_rows = True
    claims = Claims.UNANIMOUS  # one huge row draws the mean along, and so can hide a lesser one
    draws_at_random = True
    max_rows = MAX_PAIRWISE
    c: Positive = 1.0
    iterations: Iterations = 5
    coordinates: PositiveCount = 10_000

    def check(self, n: int) -> None:
        super().check(n)
        self._require(self.c * self.tolerated < n, "c·f < n", n)

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        kept, equal = len(gradients) - int(self.c * self.tolerated), gradients.equal_weights()
        survivals = torch.zeros_like(equal)
        for _ in range(self.iterations if self.coordinates < gradients.dim else 1):
            chosen = torch.randperm(gradients.dim, generator=context.generator)[: self.coordinates]
            part = Dense(gradients.coordinates(chosen.sort().values.to(gradients.device)))
            projections = top_projections(part)
            survivals += lowest(projections, kept, gradients) > 0
        survivors = (survivals == survivals.max()).double()
        return filtered(gradients, survivors / survivors.sum())
