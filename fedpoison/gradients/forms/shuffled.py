"""Gradients in another order, each left in its own form."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedpoison.gradients.base import Gradients
from fedpoison.gradients.order import Parts


class Shuffled(Gradients):
    """Row i is row `order[i]` of `rows`. `order` holds each place once."""

    def __init__(self, rows: Gradients, order: Tensor) -> None:
        super().__init__(len(rows), rows.dim, rows)
        self._rows, self._order = rows, order
        places = torch.arange(len(order), device=order.device)
        self._back = torch.empty_like(order).scatter_(0, order, places)  # quicker than a sort

    def unshuffled(self, values: Tensor) -> Tensor:
        """From a value for each of these rows, those for the rows in their first order."""
        return values[self._back]

    def dense(self) -> Tensor:
        return self._rows.dense()[self._order]

    def row(self, index: int) -> Tensor:
        return self._rows.row(int(self._order[index]))

    def _select(self, index: Tensor) -> Gradients:
        places, order = self._order[index].sort()
        return Shuffled(self._rows.select(places), order.argsort())

    def finite(self) -> Tensor:
        return self._rows.finite()[self._order]

    def _all_finite(self) -> bool:
        return self._rows.all_finite()

    def _zeroed(self) -> Gradients:
        return Shuffled(self._rows.zeroed(), self._order)

    def norms(self) -> Tensor:
        return self._rows.norms()[self._order]

    def distances(self, point: Tensor) -> Tensor:
        return self._rows.distances(point)[self._order]

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return self._rows.weighted_sum(self.unshuffled(weights))

    def mixed(self, weights: Tensor) -> Tensor:
        return self._rows.mixed(weights[:, self._back])

    def mean(self) -> Tensor:
        return self._rows.mean()

    def dots(self, vector: Tensor) -> Tensor:
        return self._rows.dots(vector)[self._order]

    def _scaled(self, factors: Tensor) -> Gradients:
        return Shuffled(self._rows.scaled(self.unshuffled(factors)), self._order)

    def coordinates(self, index: Tensor | slice) -> Tensor:
        return self._rows.coordinates(index)[self._order]

    def _pairwise(self) -> Tensor:
        return self._rows._distances[self._order][:, self._order]

    def _products(self, other: Gradients) -> Tensor:
        if other is self:
            return self._rows._gram[self._order][:, self._order]
        return self._rows._products(other)[self._order]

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
