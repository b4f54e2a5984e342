"""Gradients among which many are equal, as after mixing."""

import math

import torch
from torch import Tensor

from fedpoison.gradients.base import Gradients
from fedpoison.gradients.forms.dense import Dense
from fedpoison.gradients.order import Parts


class Indexed(Gradients):
    """Row i is `distinct[index[i]]`."""

    def __init__(self, distinct: Tensor, index: Tensor) -> None:
        super().__init__(len(index), distinct.shape[1], distinct)
        self._matrix, self._distinct, self._index = distinct, Dense(distinct), index

    def dense(self) -> Tensor:
        return self._matrix[self._index]

    def row(self, index: int) -> Tensor:
        return self._distinct.row(int(self._index[index]))

    def _select(self, index: Tensor) -> "Indexed":
        used, places = self._index[index].unique(return_inverse=True)
        return Indexed(self._matrix[used], places)

    def finite(self) -> Tensor:
        return self._distinct.finite()[self._index]

    def _zeroed(self) -> "Indexed":
        return Indexed(self._matrix.nan_to_num(0, 0, 0), self._index)

    def distances(self, point: Tensor) -> Tensor:
        return self._distinct.distances(point)[self._index]

    def weighted_sum(self, weights: Tensor) -> Tensor:
        totals = self._full(len(self._matrix), 0.0).index_add_(0, self._index, weights.double())
        return self._distinct.weighted_sum(totals)

    def dots(self, vector: Tensor) -> Tensor:
        return self._distinct.dots(vector)[self._index]

    def _scaled(self, factors: Tensor) -> Gradients:
        return Dense(self.dense()).scaled(factors)

    def coordinates(self, index: Tensor | slice) -> Tensor:
        return self._matrix[:, index][self._index]

    def _pairwise(self) -> Tensor:
        return self._distinct._distances[self._index][:, self._index]

    def _products(self, other: Gradients) -> Tensor:
        if other is self:
            return self._distinct._gram[self._index][:, self._index]
        return self._distinct._products(other)[self._index]

    @property
    def _gram_passes(self) -> float:  # type: ignore[override]
        # Two rows lie on a line, where the coordinates' median is the better start.
        return self._distinct._gram_passes if len(self._distinct) > 2 else math.inf

    def _parts(self) -> Parts:
        return Parts(
            blocks=[(self._matrix, torch.bincount(self._index, minlength=len(self._matrix)))]
        )
