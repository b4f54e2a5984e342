"""Linear and logistic regression on the first d features."""

import math
from typing import ClassVar

import torch
from torch import Tensor

from fedpoison.data import Samples, Task
from fedpoison.data.bounds import Bounds
from fedpoison.data.synthetic.links import LINKS
from fedpoison.models.linear import inversion
from fedpoison.models.linear.base import LinearModel


class LinearRegression(LinearModel):
    """Least squares on the first `dim` features: ½(αᵀx − y)²."""

    name = "linear"
    tasks = (Task.REGRESSION,)
    default_optimizer = ("sgd", 0.2)
    gradient_floor = -math.inf
    _plain_link: ClassVar[str] = "identity"

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        return (scores[:, 0] - labels).square() / 2

    def residuals(self, scores: Tensor, labels: Tensor) -> Tensor:
        return scores - labels.unsqueeze(1)

    def ideal_scores(self, means: Tensor) -> Tensor:
        return means

    def invert(self, parameters: Tensor, gradients: Tensor, bounds: Bounds) -> Samples:
        return inversion.least_squares(parameters, gradients, bounds)


class LogisticRegression(LinearModel):
    """Cross-entropy of σ(αᵀx) on the first `dim` features."""

    name = "logistic"
    tasks = (Task.BINARY,)
    default_optimizer = ("sgd", 2.0)
    gradient_floor = inversion.LOGISTIC_FLOOR
    _plain_link: ClassVar[str] = "logistic"

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        return torch.nn.functional.binary_cross_entropy_with_logits(
            scores[:, 0], labels.to(scores.dtype), reduction="none"
        )

    def residuals(self, scores: Tensor, labels: Tensor) -> Tensor:
        return LINKS["logistic"].misses(scores, labels[:, None])

    def ideal_scores(self, means: Tensor) -> Tensor:
        return means.logit()

    def invert(self, parameters: Tensor, gradients: Tensor, bounds: Bounds) -> Samples:
        return inversion.logistic(parameters, gradients, bounds, self.residuals)
