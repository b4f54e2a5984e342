"""What all forms share that know their rows only through products."""

from abc import abstractmethod
from functools import cached_property

import torch
from torch import Tensor

from fedpoison.gradients import linalg
from fedpoison.gradients.base import Gradients
from fedpoison.support.backends import backend

# Below this share of ‖a‖² + ‖b‖², the expansion of ‖a − b‖² has lost over two digits.
CANCELLED = 1e-2


class Implicit(Gradients):
    """Distances come from norms and inner products. Where those cancel, rows are written out."""

    @abstractmethod
    def _lengths(self) -> Tensor:
        """The norms."""

    @cached_property
    def _norms(self) -> Tensor:
        return self._lengths()

    def norms(self) -> Tensor:
        return self._norms.clone()

    def row(self, index: int) -> Tensor:
        return self._exact(torch.tensor([index], device=self.device))[0]

    def distances(self, point: Tensor) -> Tensor:
        point = point.double()
        if backend(point).reads_freely and not point.any():
            return self.norms()
        squares, scale = self._expanded(point)
        distances = squares.sqrt()
        # Attackers stand exactly where the expansion cancels.
        for index in self._in_chunks(doubtful(squares, scale).nonzero()[:, 0]):
            distances[index] = linalg.distances(self._exact(index), point)
        return distances

    def _rough_distances(self, point: Tensor, precision: float) -> Tensor:
        squares, scale = self._expanded(point)
        kept = squares > torch.finfo(torch.float64).eps / precision * scale + linalg.TINY
        return squares.sqrt_().where(kept, torch.nan)

    def _expanded(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """The squared distances, and the size of the terms that they are the difference of."""
        scale = self._norms.square() + point.square().sum()
        return scale - 2 * self.dots(point), scale

    def _pairwise(self) -> Tensor:
        products = self._products(self)
        scale = products.diagonal() + products.diagonal()[:, None]
        squares = scale - products - products.T
        some = self._norms > 0
        lost = doubtful(squares, scale).logical_and_(some | some[:, None]).triu_(1).nonzero()
        distances, origin = squares.sqrt_(), self._full(self.dim, 0.0)
        for pairs in self._in_chunks(lost):
            first, second = pairs.T
            distances[first, second] = linalg.distances(
                self._exact(first) - self._exact(second), origin
            )
        return distances.triu_(1) + distances.T

    def _in_chunks(self, index: Tensor) -> tuple[Tensor, ...]:
        """So that few rows are written out at a time."""
        return index.split(linalg.rows_per_chunk(self.dim)) if len(index) else ()


def doubtful(squares: Tensor, scale: Tensor) -> Tensor:
    """Where a sum of terms of this scale has cancelled, or has left the range."""
    return ~(squares > CANCELLED * scale + linalg.TINY)
