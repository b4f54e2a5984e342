"""How well a model's scores fit some labels, datum by datum."""

from dataclasses import dataclass

from torch import Tensor

from fedpoison.data import Task


@dataclass(frozen=True)
class Predictions:
    """Each datum's loss and, for a classifier, whether its label was predicted."""

    losses: Tensor
    hits: Tensor | None

    @classmethod
    def of(cls, task: Task, losses: Tensor, scores: Tensor, labels: Tensor) -> "Predictions":
        if task == Task.REGRESSION:
            return cls(losses, None)
        predicted = scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(1)
        return cls(losses, predicted == labels)

    def accuracy(self) -> Tensor:
        assert self.hits is not None
        return self.hits.sum().double() / len(self.hits)
