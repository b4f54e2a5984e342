"""One gradient sent many times, as colluding attackers do."""

import math
from functools import cached_property

import torch
from torch import Tensor

from fedpoison.gradients import linalg
from fedpoison.gradients.base import Gradients
from fedpoison.gradients.forms.dense import Dense
from fedpoison.gradients.order import Parts
from fedpoison.support.backends import backend


class Repeated(Gradients):
    """`count` copies of one (d,) row.

    Examples:
        >>> Repeated(torch.ones(4), count=1000).shape
        (1000, 4)
    """

    def __init__(self, row: Tensor, count: int) -> None:
        super().__init__(count, row.shape[0], row)
        self._row = row.detach().contiguous()

    def dense(self) -> Tensor:
        return self._row.repeat(len(self), 1)

    def row(self, index: int) -> Tensor:
        return self._row.to(torch.float64, copy=True)

    def _select(self, index: Tensor) -> "Repeated":
        return Repeated(self._row, len(index))

    def finite(self) -> Tensor:
        return (self._row.abs().max() < torch.inf).expand(len(self)).clone()

    def _all_finite(self) -> bool:
        return math.isfinite(linalg.peak(self._row))

    def _zeroed(self) -> "Repeated":
        return Repeated(self._row.nan_to_num(0, 0, 0), len(self))

    def norms(self) -> Tensor:
        return self._for_each(linalg.norm(self._wide))

    def _for_each(self, value: Tensor) -> Tensor:
        """As `repeat`, which takes five times as long."""
        return value.expand(self.shape[0]).clone(memory_format=torch.contiguous_format)

    @cached_property
    def _wide(self) -> Tensor:
        return self._row.double()

    def distances(self, point: Tensor) -> Tensor:
        return self._for_each(linalg.distances(self._row[None], point))

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return weights.double().sum() * self._wide

    def _add_to(self, total: Tensor, weights: Tensor) -> None:
        total.addcmul_(self._wide, weights.double().sum())

    def dots(self, vector: Tensor) -> Tensor:
        return self._for_each(self._wide @ vector.double())

    def _scaled(self, factors: Tensor) -> Gradients:
        if len(self) and backend(factors).reads_freely and (factors == factors[0]).all():
            return Repeated(linalg.scale_rows(self._row[None], factors[:1])[0], len(self))
        return Dense(self.dense()).scaled(factors)

    def coordinates(self, index: Tensor | slice) -> Tensor:
        return self._row[index].repeat(len(self), 1)

    def _pairwise(self) -> Tensor:
        return self._full(len(self) ** 2, 0.0).view(len(self), len(self))

    def _parts(self) -> Parts:
        return Parts(blocks=[(self._row[None], len(self))])

    def _span(self, start: int, stop: int) -> Parts:
        row = self._row if stop - start == self.shape[1] else self._row[start:stop]
        return Parts(blocks=[(row.unsqueeze(0), self.shape[0])])

    def _products(self, other: Gradients) -> Tensor:
        return other.dots(self._wide).expand(len(self), len(other))
