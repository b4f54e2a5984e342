import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fedpoison.data import Task
from fedpoison.models.linear import LinearModel


class SoftmaxRegression(LinearModel):
    """Cross-entropy of a score for each class, linear in the first `dim` features."""

    name = "softmax"
    tasks = (Task.CLASSES,)

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(scores, labels, reduction="none")

    def residuals(self, scores: Tensor, labels: Tensor) -> Tensor:
        return scores.softmax(1) - torch.zeros_like(scores).scatter_(1, labels[:, None], 1)
