"""Whether a module's outputs fit the labels."""

from contextlib import suppress
from typing import Any

import torch

from fedpoison.data import Data, Task
from fedpoison.errors import ConfigError
from fedpoison.models.modules.loss_form import REFUSALS, TRIED, tried, with_own_loss
from fedpoison.models.modules.loss_trial import label_values
from fedpoison.models.modules.objective import Objective
from fedpoison.support.streams import seeded


def scores_in(objective: Objective, outputs: Any) -> int:
    """How many there are for each label. 0 if the outputs suit only a user's own loss."""
    try:
        return objective.by_label(outputs, TRIED).shape[-1]
    except (TypeError, ValueError):
        return 0


def classifies(objective: Objective, outputs: Any, classes: int | None) -> bool:
    """Whether each class has a score. A pretrained model may know more than the data use."""
    scores = scores_in(objective, outputs)
    return classes is not None and (scores >= classes or (scores, classes) == (1, 2))


def check_scores(objective: Objective, outputs: Any, data: Data) -> None:
    """Raise unless cross-entropy, or the squared error, can take these outputs."""
    scores = objective.by_label(outputs, TRIED).shape[-1]
    if scores == data.outputs or classifies(objective, outputs, data.classes):
        return
    if data.task == Task.REGRESSION:
        raise ValueError(
            f"it gives {scores} scores for an input, not 1: the labels are real numbers, and no "
            "classes of so many. Give a `loss` that fits"
        )
    raise _too_few(scores, _counted(objective, data), data)


def check_loss(objective: Objective, outputs: Any, data: Data) -> None:
    """Raise a ConfigError for a class that has no score, unless the user's loss can do without."""
    if (
        data.task != Task.CLASSES
        or not 0 < (scores := scores_in(objective, outputs)) < data.outputs
    ):
        return
    if (labels := _counted(objective, data))[-1] < max(2, scores):
        return
    if not _count_from_one(labels, scores):  # whose accuracy would be off by one
        with suppress(*REFUSALS), seeded(0, "trial"):
            highest = torch.full((TRIED, *data.label_shape), labels[-1])
            tried(with_own_loss(objective), outputs, highest)
            return
    raise _too_few(scores, labels, data)


def _counted(objective: Objective, data: Data) -> list[int]:
    return [y for y in label_values(data) if y >= 0 and y not in objective.ignored] or [0]


def _count_from_one(labels: list[int], scores: int) -> bool:
    return (labels[0], labels[-1]) == (1, max(2, scores))


def _too_few(scores: int, labels: list[int], data: Data) -> ConfigError:
    if _count_from_one(labels, scores):
        return ConfigError(
            f"the labels of data {data.title!r} run from 1 to {labels[-1]}, but a module's "
            "classes count from 0: subtract 1 from each"
        )
    return ConfigError(
        f"the model gives {scores} scores for an input, not {labels[-1] + 1}: the labels run up to "
        f"{labels[-1]}" + (". For a regression, give floats or a `loss`" if scores == 1 else "")
    )
