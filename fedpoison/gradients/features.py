"""Feature rows that outlive a round, with what has been learnt about them."""

from functools import cached_property

import torch
from torch import Tensor

from fedpoison.gradients import kernels, linalg


class Features:
    """An (n, k) matrix in either memory order. Nothing may write to it afterwards.

    A `fleeting` one, such as a batch, is used too seldom to repay a copy in the other order.
    """

    def __init__(self, matrix: Tensor, *, fleeting: bool = False) -> None:
        self.matrix, self.fleeting = matrix.detach(), fleeting

    def __len__(self) -> int:
        return len(self.matrix)

    @cached_property
    def columns(self) -> Tensor:
        """(k, n), contiguous: free if the matrix is already stored by coordinate."""
        return linalg.transposed(self.matrix)

    @cached_property
    def norms(self) -> Tensor:
        """Each row's Euclidean norm, in float64."""
        return linalg.distances(self.matrix, self.matrix.new_zeros(self.matrix.shape[1]))

    @cached_property
    def peaks(self) -> Tensor:
        """Each row's largest magnitude, or NaN if it holds one."""
        return torch.maximum(self.matrix.amax(1), -self.matrix.amin(1))

    @cached_property
    def gram(self) -> Tensor:
        """The rows' inner products, (n, n), in float64."""
        gram = self.matrix.new_zeros(len(self), len(self), dtype=torch.float64)
        for span in self.matrix.split(1024, dim=1):
            gram.addmm_(wide := span.double(), wide.T)
        return gram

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
        taken = Features(linalg.take(self.matrix, index), fleeting=True)
        taken.peaks = self.peaks[index]
        if len(self) and self.peak < torch.inf:
            taken.peak = self.peak
        return taken
