from typing import Any

import torch

from fedpoison.gradients import Gradients
from fedpoison.gradients.magnitudes import separations
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Aggregate, Claims, TolerantRule, filtered
from fedpoison.strategies.tools.selection import by_content

MAX_F = 16

Pair = tuple[float, int, int]


class MDA(TolerantRule):
    """The mean of the n − f rows with the least diameter.

    Needs 2f < n. The search is exact and takes 2^f steps, so f is at most 16. Rousseeuw, 1985.
    """

    name = "mda"
    _rejects_rows = True
    claims = Claims.BOUNDED | Claims.UNANIMOUS
    same_each_round = True
    max_rows = 1000

    def check(self, n: int) -> None:
        super().check(n)
        self._require(self.tolerated <= MAX_F, f"f ≤ {MAX_F}, as its time grows with 2^f", n)

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        n, f, order = len(gradients), self.tolerated, by_content(gradients)
        ends = torch.triu_indices(n, n, 1)
        distances, ranks = (
            separations(gradients)[order][:, order]
            .cpu()[ends[0], ends[1]]
            .sort(descending=True, stable=True)
        )
        # Leaving out f rows removes fewer than f·n pairs.
        longest = (part[: f * n + 1].tolist() for part in (distances, *ends[:, ranks]))
        _, dropped = _narrowest(list(zip(*longest, strict=True)), 0, (), f)
        weights = gradients.equal_weights().fill_(1 / (n - f))
        weights[order[torch.tensor(dropped, dtype=torch.long)]] = 0
        return filtered(gradients, weights)


def _narrowest(
    pairs: list[Pair], start: int, dropped: tuple[int, ...], f: int
) -> tuple[float, tuple[int, ...]]:
    """The diameter falls only if one end of the longest remaining pair is left out."""
    for place in range(start, len(pairs)):
        distance, *ends = pairs[place]
        if ends[0] not in dropped and ends[1] not in dropped:
            if len(dropped) == f:
                return distance, dropped
            return min(_narrowest(pairs, place + 1, (*dropped, end), f) for end in ends)
    return 0.0, dropped
