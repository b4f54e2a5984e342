"""A linear model's per-datum gradients, before its scores have been computed."""

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from fedpoison.gradients import kernels, linalg
from fedpoison.gradients.base import Gradients
from fedpoison.gradients.forms.features import Features
from fedpoison.gradients.forms.outer import Outer
from fedpoison.gradients.kernels import array, one_read

# Smaller features stay in the cache between two reads, and larger ones are not worth a copy by row.
ENTRIES = range(1 << 22, 1 << 28)
_WIDTHS = range(64, 1 << 14)  # at which a few rows stay in the cache


def suits(features: Features) -> bool:
    """Whether reading these features once is worth a second copy of them."""
    matrix = features.matrix
    sized = matrix.shape[1] in _WIDTHS and matrix.numel() in ENTRIES
    return (
        sized and not features.fleeting and kernels.serve(matrix) and matrix.dtype == torch.float32
    )


class Unscored(Outer):
    """Of least squares, or of `logistic` regression.

    A mean or a clipped sum reads the features once, and finds the residuals on its way. Anything
    else first calls `residuals(parameters)`.
    """

    def __init__(
        self,
        features: Features,
        parameters: Tensor,
        labels: Tensor,
        residuals: Callable[[Tensor], Tensor],
        *,
        logistic: bool,
    ) -> None:
        Gradients.__init__(self, *features.matrix.shape, features.matrix)  # type: ignore[call-arg]
        self._features, self._labels, self._logistic = features, labels, logistic
        self._parameters, self._score = parameters.detach().clone(), residuals

    @cached_property
    def _residuals(self) -> Tensor:  # type: ignore[override]
        return self._score(self._parameters)

    @cached_property
    def _left(self) -> Features:  # type: ignore[override]
        return Features(self._residuals)

    @cached_property
    def _is_bounded(self) -> bool:
        """Whether no entry can overflow, whatever the scores are."""
        peak = self._features.peak
        score = peak * self.dim * float(linalg.peak(self._parameters))
        residual = score + float(linalg.peak(self._labels)) + 1
        return residual * max(1, peak) < torch.finfo(self.dtype).max / 2

    def _all_finite(self) -> bool:
        return self._is_bounded or super()._all_finite()

    def _clipped_sum(self, radius: float, share: float) -> tuple[Tensor, Tensor]:
        if "_residuals" in vars(self) or not self._is_bounded:
            return super()._clipped_sum(radius, share)
        given = self._features.rows, self._features.norms, self._parameters.double(), self._labels
        found = kernels.call(
            one_read.clipped_sum, *map(array, given), self._logistic, float(radius)
        )
        total, factors, residuals = map(torch.from_numpy, found)
        self._residuals = residuals[:, None]
        return total.mul_(share), factors.mul_(share)

    @cached_property
    def _mean(self) -> Tensor:
        if "_residuals" in vars(self):
            return self.weighted_sum(self.equal_weights())
        return self._clipped_sum(math.inf, 1 / len(self))[0]
