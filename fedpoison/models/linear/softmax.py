from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fedpoison.data import Data, Task
from fedpoison.models.base import Inverse
from fedpoison.models.linear import inversion
from fedpoison.models.linear.base import LinearModel


class SoftmaxRegression(LinearModel):
    """Cross-entropy of a score for each class, linear in the first `dim` features.

    For two classes it adds an intercept, without which it would only be `logistic` again.
    """

    name = "softmax"
    tasks = (Task.CLASSES, Task.BINARY)

    def score_count(self, data: Data) -> int:
        return max(2, data.outputs)

    def has_intercept(self, data: Data) -> bool:
        return data.task == Task.BINARY and type(self).features is LinearModel.features

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(scores, labels.long(), reduction="none")

    def residuals(self, scores: Tensor, labels: Tensor) -> Tensor:
        return scores.softmax(1) - torch.zeros_like(scores).scatter_(1, labels.long()[:, None], 1)

    def closed_form(self, data: Data) -> Inverse | None:
        is_raw = type(self).features is LinearModel.features and not self.has_intercept(data)
        if self.invertible or not is_raw:
            return super().closed_form(data)
        return partial(inversion.softmax, classes=self.score_count(data))
