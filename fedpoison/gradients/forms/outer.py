"""Per-datum gradients of a linear model or layer, kept as their two factors."""

import torch
from torch import Tensor

from fedpoison.gradients import linalg
from fedpoison.gradients.base import Gradients
from fedpoison.gradients.forms.features import Features
from fedpoison.gradients.forms.implicit import Implicit
from fedpoison.gradients.order import Parts

_MANY = 64  # outputs, from which a product may skip the zeros of the features


class Outer(Implicit):
    """Row i is `residuals[i] ⊗ features[i]`, flattened: (n, c) and (n, k) stand for (n, c·k).

    Examples:
        >>> Outer(torch.tensor([[1.0, -1]]), torch.tensor([[2.0, 3]])).dense()
        tensor([[ 2.,  3., -2., -3.]])
    """

    def __init__(self, residuals: Features | Tensor, features: Features | Tensor) -> None:
        self._features = features if isinstance(features, Features) else Features(features)
        self._left = residuals if isinstance(residuals, Features) else Features(residuals)
        self._residuals = left = self._left.matrix
        matrix = self._features.matrix
        count, width = matrix.shape
        if left.ndim != 2 or (left.shape[0], left.dtype) != (count, matrix.dtype):
            raise ValueError("residuals (n, c) and features (n, k) must share n and their dtype")
        super().__init__(count, left.shape[1] * width, matrix)

    def dense(self) -> Tensor:
        return _expand(self._residuals, self._features.matrix)

    def row(self, index: int) -> Tensor:
        residuals, features = self._residuals[index], self._features.matrix[index]
        return torch.outer(residuals.double(), features.double()).flatten()

    def _exact(self, index: Tensor) -> Tensor:
        return _expand(self._residuals[index].double(), self._features.matrix[index].double())

    def _select(self, index: Tensor) -> "Outer":
        return Outer(self._like_left(self._residuals[index]), self._features.take(index))

    def finite(self) -> Tensor:
        return self._residuals.abs().amax(1).mul_(self._features.peaks) < torch.inf

    def _all_finite(self) -> bool:
        largest = torch.finfo(self.dtype).max
        if len(self) and float(linalg.peak(self._residuals)) * self._features.peak < largest:
            return True
        return super()._all_finite()

    def _zeroed(self) -> "Outer":
        left = self._like_left(self._residuals.where(self.finite()[:, None], 0))
        return Outer(left, self._features.zeroed)

    def _lengths(self) -> Tensor:
        single = self._residuals.shape[1] == 1
        lengths = self._residuals[:, 0].abs() if single else self._left.norms
        return lengths * self._features.norms

    def weighted_sum(self, weights: Tensor) -> Tensor:
        if self._belongs_to_a_layer:
            return self._left.outer_sum(weights, self._features).flatten()
        return linalg.outer_sum(weights.double(), self._residuals, self._features.matrix)

    def dots(self, vector: Tensor) -> Tensor:
        matrix = self._features.matrix
        weights = vector.view(-1, matrix.shape[1])
        if self._belongs_to_a_layer:
            left, right = self._left, self._features
            if right.density < left.density and len(weights) >= _MANY:
                left, right, weights = right, left, linalg.transposed(weights)
            return torch.linalg.vecdot(left.times_many(weights), right.wide)
        return (linalg.matmul(matrix, weights.T) * self._residuals).sum(1)

    @property
    def _belongs_to_a_layer(self) -> bool:
        """Then BLAS is worth a float64 copy of the features, which last for one round."""
        return self._left.fleeting and self._residuals.shape[1] > 1

    def _scaled(self, factors: Tensor) -> "Outer":
        return Outer(self._like_left(linalg.scale_rows(self._residuals, factors)), self._features)

    def _like_left(self, residuals: Tensor) -> Features:
        return Features(residuals, fleeting=self._left.fleeting)

    def coordinates(self, index: Tensor | slice) -> Tensor:
        matrix, width = self._features.matrix, self._features.matrix.shape[1]
        if isinstance(index, slice):
            start, stop, step = index.indices(self.dim)
            if step == 1 and 0 < width <= 4 * (stop - start):  # whole outputs beat gathering
                first = start // width
                whole = _expand(self._residuals[:, first : -(-stop // width)], matrix)
                return whole[:, start - first * width : stop - first * width].contiguous()
            index = torch.arange(start, stop, step, device=self.device)
        return self._residuals[:, index // width] * matrix[:, index % width]

    def _products(self, other: Gradients) -> Tensor:
        if other is self:
            return self._left.gram * self._features.gram
        if not isinstance(other, Outer) or other._residuals.shape[1] != self._residuals.shape[1]:
            return super()._products(other)
        theirs = other._left.wide.T, other._features.wide.T
        return (self._left.wide @ theirs[0]).mul_(self._features.wide @ theirs[1])

    def _parts(self) -> Parts:
        return Parts(blocks=[], outer=(self._residuals, self._features))


def _expand(residuals: Tensor, features: Tensor) -> Tensor:
    return (residuals[:, :, None] * features[:, None, :]).flatten(1)
