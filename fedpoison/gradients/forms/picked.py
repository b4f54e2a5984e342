"""Gradients that are rows of others, by an index."""

from torch import Tensor

from fedpoison.gradients.base import Gradients


class Picked(Gradients):
    """Row i is row `index[i]` of `rows`. What is found for each row is found once, in those."""

    def __init__(self, rows: Gradients, index: Tensor) -> None:
        super().__init__(len(index), rows.dim, rows)
        self._rows, self._index = rows, index

    def dense(self) -> Tensor:
        return self._rows.dense()[self._index]

    def row(self, index: int) -> Tensor:
        return self._rows.row(int(self._index[index]))

    def finite(self) -> Tensor:
        return self._rows.finite()[self._index]

    def distances(self, point: Tensor) -> Tensor:
        return self._rows.distances(point)[self._index]

    def dots(self, vector: Tensor) -> Tensor:
        return self._rows.dots(vector)[self._index]

    def coordinates(self, index: Tensor | slice) -> Tensor:
        return self._rows.coordinates(index)[self._index]

    def _pairwise(self) -> Tensor:
        return self._rows._distances[self._index][:, self._index]

    def _products(self, other: Gradients) -> Tensor:
        if other is self:
            return self._rows._gram[self._index][:, self._index]
        return self._rows._products(other)[self._index]
