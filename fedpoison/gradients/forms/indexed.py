"""Gradients among which many are equal, as after mixing."""

import math

import torch
from torch import Tensor

from fedpoison.gradients.base import Gradients
from fedpoison.gradients.forms.dense import Dense
from fedpoison.gradients.forms.picked import Picked
from fedpoison.gradients.order import Parts


class Indexed(Picked):
    """Row i is `distinct[index[i]]`."""

    def __init__(self, distinct: Tensor, index: Tensor) -> None:
        super().__init__(Dense(distinct), index)
        self._matrix = distinct

    def dense(self) -> Tensor:
        return self._matrix[self._index]

    def _select(self, index: Tensor) -> "Indexed":
        used, places = self._index[index].unique(return_inverse=True)
        return Indexed(self._matrix[used], places)

    def _zeroed(self) -> "Indexed":
        return Indexed(self._matrix.nan_to_num(0, 0, 0), self._index)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        totals = self._full(len(self._matrix), 0.0).index_add_(0, self._index, weights.double())
        return self._rows.weighted_sum(totals)

    def _scaled(self, factors: Tensor) -> Gradients:
        return Dense(self.dense()).scaled(factors)

    @property
    def _gram_passes(self) -> float:  # type: ignore[override]
        # Two rows lie on a line, where the coordinates' median is the better start.
        return self._rows._gram_passes if len(self._rows) > 2 else math.inf

    def _parts(self) -> Parts:
        return Parts(
            blocks=[(self._matrix, torch.bincount(self._index, minlength=len(self._matrix)))]
        )
