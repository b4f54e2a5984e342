"""Feature rows that outlive a round, with what has been learnt about them."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedpoison.gradients import kernels, linalg, slices
from fedpoison.gradients.kernels import array, sparse
from fedpoison.gradients.kernels.simd import LANES

_SPARSE = 0.85  # the density up to which skipping zeros beats BLAS
_LARGE_PRODUCT = 20_000_000  # multiplications, which repay a kernel's compilation


class Features:
    """An (n, k) matrix in either memory order. Nothing may write to it afterwards.

    A `fleeting` one, such as a batch, is used too seldom to repay a copy in the other order.
    """

    def __init__(self, matrix: Tensor, *, fleeting: bool = False) -> None:
        self.matrix, self.fleeting = matrix.detach(), fleeting

    @classmethod
    def ones(cls, count: int, like: Tensor) -> "Features":
        """A column of them: a bias is the weight of such an input."""
        ones, one = cls(like.new_ones(count, 1)), like.new_ones((), dtype=torch.float64)
        ones.norms, ones.gram = one.expand(count), one.expand(count, count)
        return ones

    def __len__(self) -> int:
        return len(self.matrix)

    @cached_property
    def columns(self) -> Tensor:
        """(k, n), contiguous: free if the matrix is already stored by coordinate."""
        return linalg.transposed(self.matrix)

    @cached_property
    def rows(self) -> Tensor:
        """(n, k), contiguous."""
        return linalg.transposed(self.matrix.T)

    @cached_property
    def norms(self) -> Tensor:
        """Each row's Euclidean norm, in float64."""
        return linalg.distances(self.matrix, self.matrix.new_zeros(self.matrix.shape[1]))

    @cached_property
    def peaks(self) -> Tensor:
        """Each row's largest magnitude, or NaN if it holds one."""
        return torch.maximum(self.matrix.amax(1), -self.matrix.amin(1))

    @property
    def wide(self) -> Tensor:
        """In float64. Only a fleeting matrix keeps that copy."""
        return self._kept_wide if self.fleeting else self.matrix.double()

    @cached_property
    def _kept_wide(self) -> Tensor:
        return self.matrix.double()

    @cached_property
    def gram(self) -> Tensor:
        """The rows' inner products, (n, n), in float64."""
        if self._skips_zeros(len(self) // 2):
            return _product(self._listed_by_row, None, self.columns, sparse.SYMMETRIC)
        return linalg.gram(self.wide if self.fleeting else self.matrix)

    def times_many(self, other: Tensor) -> Tensor:
        """`matrix @ other` in float64, where `other` is wide."""
        if self._skips_zeros(other.shape[1]):
            return _product(self._listed_by_row, None, other)
        if slices.pay(self.matrix, other.T):
            return slices.products(self.matrix, other.T)
        return self.wide @ other.double()

    def outer_sum(self, weights: Tensor, other: "Features") -> Tensor:
        """Σ weights[i] · row i ⊗ `other`'s row i, in float64."""
        if other._skips_zeros(self.matrix.shape[1]) and other.density < self.density:
            return _product(other._listed_by_column, weights, self.matrix, sparse.TRANSPOSED)
        if self._skips_zeros(other.matrix.shape[1]):
            return _product(self._listed_by_column, weights, other.matrix)
        return (self.wide * weights[:, None]).T @ other.wide

    def _skips_zeros(self, width: int) -> bool:
        """Whether that is the faster way to a product of this width."""
        large = width >= 2 * LANES and self.matrix.numel() * width >= _LARGE_PRODUCT
        return large and self.fleeting and self.density < _SPARSE

    @cached_property
    def density(self) -> float:
        """The share of entries that are not zero, in a few rows. Only a CPU looks."""
        if not (kernels.serve(self.matrix) and len(self)):
            return 1.0
        return np.count_nonzero(some := array(self.matrix)[:: 1 + len(self) // 8] != 0) / some.size

    @cached_property
    def _listed_by_row(self) -> sparse.Listed:
        return kernels.call(sparse.listed, array(self.matrix), False)

    @cached_property
    def _listed_by_column(self) -> sparse.Listed:
        return kernels.call(sparse.listed, array(self.matrix), True)

    @cached_property
    def peak(self) -> float:
        """At least the largest magnitude. It is read from the device once, for all batches."""
        return float(self.peaks.max())

    @property
    def zeroed(self) -> "Features":
        """With zero for NaN and infinity."""
        return self if self.peak < torch.inf else Features(self.matrix.nan_to_num(0, 0, 0))

    def times(self, weights: Tensor) -> Tensor:
        """`matrix @ weights`, in float64 where that is also the faster way."""
        if kernels.serve(self.matrix) and (weights.shape[1] == 1 or self.matrix.is_contiguous()):
            return linalg.matmul(self.matrix, weights)
        return self.matrix @ weights

    def take(self, index: Tensor) -> "Features":
        return _Taken(self, index)


class _Taken(Features):
    """Rows of a pool, whose peaks are found once for all its batches, if any asks for them."""

    def __init__(self, pool: Features, index: Tensor) -> None:
        super().__init__(linalg.take(pool.matrix, index), fleeting=True)
        self._pool, self._index = pool, index

    @cached_property
    def peaks(self) -> Tensor:
        return self._pool.peaks[self._index]

    @cached_property
    def peak(self) -> float:
        return self._pool.peak if len(self._pool) and self._pool.peak < torch.inf else super().peak


def _product(
    left: sparse.Listed, scales: Tensor | None, right: Tensor, shape: int = sparse.PLAIN
) -> Tensor:
    factors = np.ones(len(right)) if scales is None else array(scales.double())
    return torch.from_numpy(kernels.call(sparse.product, left, factors, array(right), shape))
