"""How well a model's scores fit held-out labels."""

import torch
from torch import Tensor

from fedpoison.data import Task


def summarise(task: Task, losses: Tensor, scores: Tensor, labels: Tensor) -> dict[str, Tensor]:
    metrics = {"loss": losses.mean(dtype=torch.float64)}
    if task != Task.REGRESSION:
        predicted = scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(1)
        metrics["accuracy"] = (predicted == labels).sum().double() / len(labels)
    return metrics
