"""What labels mean, where the model shows that and their dtype does not."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fedpoison.data import Arrays, Data, Task
from fedpoison.data.base import IGNORED
from fedpoison.data.torch_datasets import with_source_of
from fedpoison.models import Model
from fedpoison.models.modules import loss_form
from fedpoison.models.modules.label_fit import scores_in
from fedpoison.models.modules.loss_form import TRIED
from fedpoison.models.modules.objective import Loss, Objective
from fedpoison.support.streams import seeded


def with_labels_read(data: Data, model: Model, loss: Loss | None) -> Data:
    """Whole floats and one-hot rows may be classes, and integers may be a regression's."""
    if not isinstance(data, Arrays):
        return data
    given = data.as_given()
    outputs, reading = model.own_outputs(given), {}
    if _are_one_hot(given) and _has_a_score_each(given, model, outputs):
        reading = {"read_as": Task.CLASSES, "one_hot": True}
    elif outputs is not None and (task := _shown_task(given, model, outputs, loss)):
        reading = {"read_as": task}
    if data.read_as == reading.get("read_as"):
        return data
    return with_source_of(given.reread(**reading), data) if reading else with_source_of(given, data)


def _are_one_hot(data: Arrays) -> bool:
    are_bits = data.task == Task.BINARY and len(data.label_shape) == 1
    return are_bits and all((labels.sum(1) == 1).all() for labels in data._label_sets)


def _has_a_score_each(data: Arrays, model: Model, outputs: Any) -> bool:
    if outputs is None:
        return not model.takes_many_labels
    return torch.is_tensor(outputs) and outputs.shape[1:] == data.label_shape


def _shown_task(data: Arrays, model: Model, outputs: Any, loss: Loss | None) -> Task | None:
    objective = Objective.of(data, loss)
    scores = scores_in(objective, outputs)
    if data.task == Task.REGRESSION and scores > 1 and _are_classes(data, scores):
        return Task.CLASSES if loss is None or _takes_classes(objective, outputs, data) else None
    if data.task == Task.CLASSES and scores == 1 and loss is not None:
        is_binary = np.isin(data._labels, (0, 1, *model.ignored_labels(data, loss))).all()
        return None if is_binary else Task.REGRESSION
    return None


def _are_classes(data: Arrays, scores: int) -> bool:
    """Those that count from 1 are, so that the message about them can name that."""
    labels = data._labels[data._labels != IGNORED] if data.label_shape else data._labels
    return not (labels % 1).any() and labels.min() >= 0 and labels.max() <= scores


def _takes_classes(objective: Objective, outputs: Any, data: Arrays) -> bool:
    """Whether the loss refuses floats, or drops their fractions."""
    objective, labels = loss_form.with_own_loss(objective), data._examples.labels[:TRIED].float()
    for axis in dict.fromkeys([objective.label_axis, None]):
        try:
            with seeded(0, "trial"):
                form = replace(objective, label_axis=axis)
                whole, more = (loss_form.tried(form, outputs, labels + f) for f in (0, 0.25))
            return bool(torch.equal(whole, more))
        except Exception:  # a later check explains any fault of the user's
            continue
    return True
