"""From a module's outputs to each datum's loss."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_leaves

from fedpoison.data import Data, Task
from fedpoison.data.base import IGNORED
from fedpoison.models.modules.scales import EVEN_ODDS, Scale, as_scores
from fedpoison.models.predictions import Predictions, predicted
from fedpoison.support.placement import called_on

Loss = Callable[[Any, Tensor], Tensor]

_FEW_CLASSES = 16


def logits(outputs: Any) -> Any:
    """What a module's dict or object holds under that name, or else the outputs themselves."""
    if isinstance(outputs, Mapping):
        return outputs.get("logits", outputs)
    return getattr(outputs, "logits", outputs)


@dataclass(frozen=True)
class Objective:
    """Cross-entropy, or half the squared error, unless there is a `loss`.

    A datum with many labels has the mean of the losses of those that count. Under a loss with a
    `reduction`, each datum has that of its whole batch, so a batch must not be split.
    """

    task: Task
    label_shape: tuple[int, ...]
    integer_labels: bool
    loss: Loss | None = None
    scale: Scale = "scores"
    ignored: tuple[int, ...] = ()  # by `loss`. As one of many labels, IGNORED never counts either
    reduction: Literal["mean", "sum"] | None = None
    label_axis: int | None = None  # `loss` takes each label as a column if 1, and else as one-hot

    @classmethod
    def of(cls, data: Data, loss: Loss | None) -> "Objective":
        axis = data.label_axis
        return cls(data.task, data.label_shape, data.integer_labels, loss, label_axis=axis)

    def losses(self, outputs: Any, labels: Tensor) -> Tensor:
        if self.loss is not None:
            if self.label_shape and self.ignored and IGNORED not in self.ignored:
                labels = labels.where(labels != IGNORED, self.ignored[0])
            given, count = self.users_loss(outputs, labels), len(labels)
            if self.reduction:
                return (given / count if self.reduction == "sum" else given).expand(count)
            if given.shape == labels.shape:
                return self._mean(given, labels)
            return given.reshape(count, -1).mean(1)
        scores = as_scores(self.by_label(outputs, len(labels)), self.scale)
        if self.task == Task.REGRESSION:
            each = (scores[..., 0] - labels).square() / 2
        elif scores.shape[-1] == 1:
            each = -functional.logsigmoid(scores[..., 0] * (2 * labels - 1))
        else:
            classes = labels.long().clamp(min=0) if self.label_shape else labels.long()
            # A CPU vectorises along the last axis, so a few classes are several times faster first.
            axis = 0 if scores.shape[-1] < _FEW_CLASSES else -1
            chances = scores.movedim(-1, axis).log_softmax(axis)
            each = -chances.gather(axis, classes.unsqueeze(axis)).squeeze(axis)
        return self._mean(each, labels)

    def predictions(self, outputs: Any, labels: Tensor, *, classifies: bool) -> Predictions:
        losses = self.losses(outputs, labels)
        if not classifies:
            return Predictions(losses)
        hits = predicted(self.by_label(outputs, len(labels)), EVEN_ODDS[self.scale]) == labels
        if not (self.label_shape or self.ignored):
            return Predictions(losses, hits)
        counted = self.counted(labels).reshape(len(labels), -1)
        return Predictions(losses, (hits.reshape_as(counted) & counted).sum(1), counted.sum(1))

    def counted(self, labels: Tensor) -> Tensor:
        """Which of these labels are not ignored."""
        counted = labels != IGNORED
        for label in self.ignored:
            counted = counted & (labels != label)
        return counted

    def by_label(self, outputs: Any, count: int) -> Tensor:
        """With the labels' shape, and then an axis of scores."""
        if isinstance(outputs, Mapping):  # as torchvision's segmentation models give them
            outputs = outputs.get("out", outputs)
        if not isinstance(outputs, Tensor):
            raise TypeError(
                f"it gives a {type(outputs).__name__}, not a tensor or something with `logits`"
            )
        shape = (count, *self.label_shape)
        if not self.label_shape:
            return outputs.reshape(count, -1)
        if outputs.shape == shape:
            return outputs[..., None]
        if outputs.shape[:-1] == shape:
            return outputs
        if (outputs.shape[0], *outputs.shape[2:]) == shape:  # as PyTorch's own losses take them
            return outputs.movedim(1, -1)
        raise ValueError(
            f"it gives scores of shape {tuple(outputs.shape[1:])} for an input, whose labels have "
            f"shape {self.label_shape}: it must give scores for each label"
        )

    def users_loss(self, outputs: Any, labels: Tensor) -> Tensor:
        """Whatever it gives, for labels in the form that it takes."""
        assert self.loss is not None
        if self.label_axis == 1:
            labels = labels[:, None]
        elif self.label_axis:
            labels = labels[:, None] == torch.arange(self.label_axis, device=labels.device)
        if self.integer_labels:
            labels = labels.long()
        elif not labels.is_floating_point():
            leaves = (leaf for leaf in tree_leaves(outputs) if torch.is_tensor(leaf))
            labels = labels.to(
                next((x.dtype for x in leaves if x.is_floating_point()), torch.float)
            )
        return called_on(labels.device, self.loss, outputs, labels)

    def _mean(self, each: Tensor, labels: Tensor) -> Tensor:
        if not self.label_shape:
            return each
        if self.task != Task.CLASSES and not self.ignored:
            return each.flatten(1).mean(1)
        counted = self.counted(labels).flatten(1)
        return each.flatten(1).where(counted, 0).sum(1) / counted.sum(1).clamp(min=1)
