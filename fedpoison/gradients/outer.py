"""Per-datum gradients of a linear model, kept as their two factors."""

from functools import cached_property

import torch
from torch import Tensor

from fedpoison.gradients import linalg
from fedpoison.gradients.base import Gradients
from fedpoison.gradients.features import Features
from fedpoison.gradients.order import Parts

# Below this share of ‖a‖² + ‖b‖², the expansion of ‖a − b‖² has lost over two digits.
_CANCELLED = 1e-2


class Outer(Gradients):
    """Row i is `residuals[i] ⊗ features[i]`, flattened: (n, c) and (n, k) stand for (n, c·k)."""

    def __init__(self, residuals: Tensor, features: Features | Tensor) -> None:
        self._features = features if isinstance(features, Features) else Features(features)
        self._residuals = residuals.detach()
        matrix = self._features.matrix
        count, width = matrix.shape
        if residuals.ndim != 2 or (residuals.shape[0], residuals.dtype) != (count, matrix.dtype):
            raise ValueError("residuals (n, c) and features (n, k) must share n and their dtype")
        super().__init__(count, residuals.shape[1] * width, matrix)

    def dense(self) -> Tensor:
        return _expand(self._residuals, self._features.matrix)

    def row(self, index: int) -> Tensor:
        residuals, features = self._residuals[index], self._features.matrix[index]
        return torch.outer(residuals.double(), features.double()).flatten()

    def _select(self, index: Tensor) -> "Outer":
        return Outer(self._residuals[index], self._features.take(index))

    def finite(self) -> Tensor:
        return self._residuals.abs().amax(1).mul_(self._features.peaks) < torch.inf

    def _all_finite(self) -> bool:
        largest = torch.finfo(self.dtype).max
        if len(self) and float(linalg.peak(self._residuals)) * self._features.peak < largest:
            return True
        return super()._all_finite()

    def _zeroed(self) -> "Outer":
        return Outer(self._residuals.where(self.finite()[:, None], 0), self._features.zeroed)

    def norms(self) -> Tensor:
        return self._norms.clone()

    @cached_property
    def _norms(self) -> Tensor:
        single = self._residuals.shape[1] == 1
        lengths = self._residuals[:, 0].abs() if single else Features(self._residuals).norms
        return lengths * self._features.norms

    def distances(self, point: Tensor) -> Tensor:
        point = point.double()
        if point.is_cpu and not point.any():
            return self.norms()
        matrix = self._features.matrix
        scale = self._norms.square() + point.square().sum()
        squares = scale - 2 * self.dots(point)
        distances = squares.sqrt()
        # Attackers stand exactly where the expansion cancels, so those rows are written out.
        doubtful = (~(squares > _CANCELLED * scale + linalg.TINY)).nonzero()[:, 0]
        if len(doubtful):
            for index in doubtful.split(linalg.rows_per_chunk(self.dim)):
                rows = _expand(self._residuals[index].double(), matrix[index].double())
                distances[index] = linalg.distances(rows, point)
        return distances

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return linalg.outer_sum(weights.double(), self._residuals, self._features.matrix)

    def dots(self, vector: Tensor) -> Tensor:
        matrix = self._features.matrix
        return (linalg.matmul(matrix, vector.view(-1, matrix.shape[1]).T) * self._residuals).sum(1)

    def _scaled(self, factors: Tensor) -> "Outer":
        return Outer(linalg.scale_rows(self._residuals, factors), self._features)

    def coordinates(self, index: Tensor | slice) -> Tensor:
        if isinstance(index, slice):
            index = torch.arange(*index.indices(self.dim), device=self.device)
        matrix = self._features.matrix
        return self._residuals[:, index // matrix.shape[1]] * matrix[:, index % matrix.shape[1]]

    def _pairwise(self) -> Tensor:
        residuals = self._residuals.double()
        products = (residuals @ residuals.T).mul_(self._features.gram)
        scale = products.diagonal() + products.diagonal()[:, None]
        squares = scale - products - products.T
        doubtful = (~(squares > _CANCELLED * scale + linalg.TINY)).triu_(1).nonzero()
        distances, origin = squares.sqrt_(), self._full(self.dim, 0.0)
        for pairs in doubtful.split(linalg.rows_per_chunk(self.dim)) if len(doubtful) else ():
            first, second = (_expand(residuals[i], self._features.matrix[i]) for i in pairs.T)
            distances[pairs[:, 0], pairs[:, 1]] = linalg.distances(first - second, origin)
        return distances.triu_(1) + distances.T

    def _parts(self) -> Parts:
        return Parts(blocks=[], outer=(self._residuals, self._features))


def _expand(residuals: Tensor, features: Tensor) -> Tensor:
    return (residuals[:, :, None] * features[:, None, :]).flatten(1)
