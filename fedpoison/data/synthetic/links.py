"""Links from a score to the chance of label 1. Each is symmetric: σ(−s) = 1 − σ(s)."""

import math
from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

import torch
from torch import Tensor

from fedpoison.settings import Word


class Link(NamedTuple):
    """A score's chance, that chance's slope, and the way back to the score."""

    chance: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor]
    score: Callable[[Tensor], Tensor]

    def misses(self, scores: Tensor, labels: Tensor) -> Tensor:
        """σ(s) − y, in a form that keeps its digits when the prediction is nearly right."""
        return (1 - labels) * self.chance(scores) - labels * self.chance(-scores)


LinkName = Annotated[Literal["logistic", "probit"], Word]
LINKS = {
    "logistic": Link(torch.sigmoid, lambda s: s.sigmoid() * (-s).sigmoid(), torch.logit),
    "probit": Link(
        lambda s: torch.erfc(s / -math.sqrt(2)) / 2,
        lambda s: (s.square() / -2).exp() / math.sqrt(2 * math.pi),
        torch.special.ndtri,
    ),
}
