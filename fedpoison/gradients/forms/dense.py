"""Gradients that are written out."""

import math
from functools import cached_property

import torch
from torch import Tensor

from fedpoison.gradients import kernels, linalg
from fedpoison.gradients.base import Gradients
from fedpoison.gradients.kernels import reductions
from fedpoison.gradients.order import Parts
from fedpoison.support.backends import backend

_FEW = 8  # rows, for which a pass each costs less than a matrix product
_LONG = 4096  # under this, a pass costs less than the call that starts it


class Dense(Gradients):
    """An ordinary (n, d) matrix.

    Examples:
        >>> Dense(torch.eye(2)).mean().tolist()
        [0.5, 0.5]
    """

    def __init__(self, rows: Tensor) -> None:
        super().__init__(rows.shape[0], rows.shape[1], rows)
        self._rows = rows.detach().contiguous()

    def dense(self) -> Tensor:
        return self._rows.clone()

    def row(self, index: int) -> Tensor:
        return self._rows[index].to(torch.float64, copy=True)

    def _borrowed(self, index: int) -> Tensor:
        return self._rows[index]

    def _select(self, index: Tensor) -> "Dense":
        return Dense(self._rows[index])

    @cached_property
    def _long_norms(self) -> Tensor | None:
        return linalg.long_norms(self._rows)

    def norms(self) -> Tensor:
        return super().norms() if self._long_norms is None else self._long_norms.clone()

    def finite(self) -> Tensor:
        if self._long_norms is not None:  # they cost no more than a sum, and many rules need them
            return self._long_norms.isfinite()
        if not backend(self._rows).reads_freely:
            return self._rows.isfinite().all(1)
        # A sum is the cheapest pass that keeps every NaN and infinity. It can also overflow.
        finite = self._rows.sum(1).isfinite()
        if not finite.all():
            finite[~finite] = self._rows[~finite].isfinite().all(1)
        return finite

    def _all_finite(self) -> bool:
        """Kept, since all the probes of a round share the honest rows."""
        self._known_finite = super()._all_finite()
        return self._known_finite

    def _zeroed(self) -> "Dense":
        return Dense(self._rows.nan_to_num(0, 0, 0))

    def distances(self, point: Tensor) -> Tensor:
        return linalg.distances(self._rows, point)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return linalg.matmul(self._rows.T, weights[:, None])[:, 0]

    def dots(self, vector: Tensor) -> Tensor:
        return linalg.matmul(self._rows, vector[:, None])[:, 0]

    def _scaled(self, factors: Tensor) -> "Dense":
        return Dense(linalg.scale_rows(self._rows, factors))

    def coordinates(self, index: Tensor | slice) -> Tensor:
        return self._rows[:, index].clone()

    def mixed(self, weights: Tensor, extras: Tensor | None = None) -> Tensor:
        return linalg.mixed(weights, self._rows, self._rows[:0] if extras is None else extras)

    @cached_property
    def _deviation(self) -> Tensor:
        rows = self._rows
        if not (kernels.serve(rows) and rows.dtype == torch.float32 and self.dim >= _LONG):
            return super()._deviation
        squares = torch.from_numpy(kernels.call(reductions.spreads, rows.numpy()))
        return squares.div_(max(1, len(self) - 1)).sqrt_()

    def _pairwise(self) -> Tensor:
        return linalg.pairwise(self._rows)

    def _products(self, other: Gradients) -> Tensor:
        if other is self:
            return linalg.gram(self._rows)
        if isinstance(other, Dense) and len(other) > _FEW:
            return linalg.products(self._rows, other._rows)
        return super()._products(other)

    @property
    def _gram_passes(self) -> float:  # type: ignore[override]
        return len(self) / 4 if self.dim >= _LONG else math.inf

    def _parts(self) -> Parts:
        return Parts(blocks=[(self._rows, 1)])


def rows_of(gradients: Gradients) -> Tensor:
    """As `dense`, without the copy where the rows are written out already."""
    return gradients._rows if isinstance(gradients, Dense) else gradients.dense()
