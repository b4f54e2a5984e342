"""Gradients in another order, each left in its own form."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedpoison.gradients.base import Gradients
from fedpoison.gradients.forms.picked import Picked
from fedpoison.gradients.order import Parts


class Shuffled(Picked):
    """Row i is row `order[i]` of `rows`. `order` holds each place once."""

    def __init__(self, rows: Gradients, order: Tensor) -> None:
        super().__init__(rows, order)
        places = torch.arange(len(order), device=order.device)
        self._back = torch.empty_like(order).scatter_(0, order, places)  # quicker than a sort

    def unshuffled(self, values: Tensor) -> Tensor:
        """From a value for each of these rows, those for the rows in their first order."""
        return values[self._back]

    def _select(self, index: Tensor) -> Gradients:
        places, order = self._index[index].sort()
        return Shuffled(self._rows.select(places), order.argsort())

    def _all_finite(self) -> bool:
        return self._rows.all_finite()

    def _zeroed(self) -> Gradients:
        return Shuffled(self._rows.zeroed(), self._index)

    def norms(self) -> Tensor:
        return self._rows.norms()[self._index]

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return self._rows.weighted_sum(self.unshuffled(weights))

    def mixed(self, weights: Tensor) -> Tensor:
        return self._rows.mixed(weights[:, self._back])

    def mean(self) -> Tensor:
        return self._rows.mean()

    def _scaled(self, factors: Tensor) -> Gradients:
        return Shuffled(self._rows.scaled(self.unshuffled(factors)), self._index)

    @property
    def _gram_passes(self) -> float:  # type: ignore[override]
        return self._rows._gram_passes

    @property
    def _edges(self) -> Sequence[int]:  # type: ignore[override]
        return self._rows._edges

    def _parts(self) -> Parts:
        return self._rows._parts()

    def _span(self, start: int, stop: int) -> Parts:
        return self._rows._span(start, stop)
