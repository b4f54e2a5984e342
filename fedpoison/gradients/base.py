"""The operations that rules and attacks are written against."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from fedpoison.gradients.order import Parts, trimmed_mean


class Gradients(ABC):
    """A read-only matrix with one row for each participant.

    Reductions are computed and returned in float64, whatever the rows are stored in.
    All but `finite`, `select` and `dense` assume finite rows.
    """

    def __init__(self, count: int, dim: int, like: Tensor) -> None:
        self.shape = (count, dim)
        self.dtype = like.dtype
        self.device = like.device

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} × {self.dim}, {self.dtype})"

    @property
    def dim(self) -> int:
        return self.shape[1]

    @abstractmethod
    def dense(self) -> Tensor:
        """A new (n, d) tensor: the way out, at the cost that the forms exist to avoid."""

    @abstractmethod
    def row(self, index: int) -> Tensor:
        """One row, (d,)."""

    @abstractmethod
    def select(self, index: Tensor) -> "Gradients":
        """The rows at these increasing positions."""

    @abstractmethod
    def finite(self) -> Tensor:
        """Which rows hold neither NaN nor infinity, (n,)."""

    @abstractmethod
    def distances(self, point: Tensor) -> Tensor:
        """Each row's Euclidean distance to `point`, (n,)."""

    @abstractmethod
    def weighted_sum(self, weights: Tensor) -> Tensor:
        """Σ weights[i] · row i, (d,)."""

    @abstractmethod
    def _parts(self) -> Parts:
        """The rows as the order-statistics kernels take them."""

    def norms(self) -> Tensor:
        """Each row's Euclidean norm, (n,)."""
        return self.distances(self._full(self.dim, 0.0))

    def mean(self) -> Tensor:
        return self.weighted_sum(self.equal_weights())

    def equal_weights(self) -> Tensor:
        return self._full(len(self), 1 / len(self))

    def trimmed_mean(self, trim: int) -> Tensor:
        """By coordinate, the mean without the `trim` least and the `trim` greatest values."""
        if not 0 <= 2 * trim < len(self):
            raise ValueError(f"cannot trim {trim} from each end of {len(self)} rows")
        return trimmed_mean(self._parts(), trim) if trim else self.mean()

    def median(self) -> Tensor:
        """By coordinate, the middle value, or the midpoint of the two middle values."""
        return self.trimmed_mean((len(self) - 1) // 2)

    def _full(self, length: int, value: float) -> Tensor:
        return torch.full((length,), value, dtype=torch.float64, device=self.device)
