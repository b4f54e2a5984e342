from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fedpoison.data import Data, Task
from fedpoison.models.base import Inverse
from fedpoison.models.linear import inversion
from fedpoison.models.linear.base import LinearModel


class SoftmaxRegression(LinearModel):
    """Cross-entropy of a score for each class, linear in the first `dim` features."""

    name = "softmax"
    tasks = (Task.CLASSES,)

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(scores, labels, reduction="none")

    def residuals(self, scores: Tensor, labels: Tensor) -> Tensor:
        return scores.softmax(1) - torch.zeros_like(scores).scatter_(1, labels[:, None], 1)

    def closed_form(self, data: Data) -> Inverse | None:
        if self.invertible or type(self).features is not LinearModel.features:
            return super().closed_form(data)
        return partial(inversion.softmax, classes=data.outputs)
