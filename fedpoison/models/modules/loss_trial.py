"""What a trial of a user's loss shows: how it reads the outputs, and which labels it ignores."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fedpoison.data import Arrays, Data
from fedpoison.data.base import IGNORED
from fedpoison.models.modules import scales
from fedpoison.models.modules.loss_form import with_own_loss
from fedpoison.models.modules.objective import Objective
from fedpoison.settings.plugins import is_built_in
from fedpoison.support.streams import seeded, torch_stream

_REFUSALS = (RuntimeError, IndexError, ValueError, AssertionError)


def label_values(data: Data) -> list[int]:
    """The labels that occur in data with classes."""
    if isinstance(data, Arrays):
        sets = data._label_sets
    elif is_built_in(data.code):
        return list(range(data.classes or 0))
    else:
        loaded = data.load(0)
        sets = [part.labels.numpy() for part in (loaded.train, loaded.test) if part]
    return sorted({int(label) for labels in sets for label in pd.unique(np.ravel(labels))})


def classes_without(ignored: tuple[int, ...], data: Data) -> int | None:
    """How many classes there are, if the highest label is not to count as one."""
    if not data.classes or data.classes - 1 not in ignored:
        return data.classes
    counted = [label for label in label_values(data) if label not in ignored]
    return max([1, *counted]) + 1


def informed(objective: Objective, outputs: Tensor, data: Data) -> Objective:
    """With the labels that its loss ignores, and its scale. `outputs` are any of the module's."""
    with seeded(0, "trial"), torch.inference_mode(False):
        trial = _Trial(objective, outputs)
        ignored = trial.ignored(label_values(data))
        if ignored and objective.label_shape:  # an attack may give this label to a token
            ignored = tuple(dict.fromkeys(ignored + trial.ignored([IGNORED])))
        scale = objective.scale
        if scale == "scores" and objective.by_label(outputs, len(outputs)).shape[-1] == 1:
            scale = scales.of_loss(trial.loss_at)
    return replace(objective, ignored=ignored, scale=scale)


class _Trial:
    def __init__(self, objective: Objective, outputs: Tensor) -> None:
        assert objective.loss is not None
        self._objective, self._shape = (
            with_own_loss(objective),
            (len(outputs), *objective.label_shape),
        )
        shares = torch.rand(outputs.shape, generator=torch_stream(0, "trial")).to(outputs)
        shares = 0.1 + 0.8 * shares
        # A loss may take only probabilities, or only their logarithms, or be flat on one side.
        self._outputs = [shares, shares.square(), shares.log(), 2 * shares.log()]

    def loss_at(self, output: float, label: int) -> float:
        outputs = torch.full_like(self._outputs[0], output)
        losses = self._losses(outputs, torch.full(self._shape, label))
        return math.nan if losses is None else float(losses.detach().mean())

    def ignored(self, labels: list[int]) -> tuple[int, ...]:
        """Those whose loss no output changes. Many are screened at once, as there may be 50,000."""
        size = math.prod(self._shape)
        batches = (labels[start : start + size] for start in range(0, len(labels), size))
        suspects = [label for batch in batches for label in self._without_slope(batch)]
        return tuple(label for label in suspects if self._is_constant(label))

    @torch.enable_grad()
    def _without_slope(self, labels: list[int]) -> list[int]:
        outputs = self._outputs[0].clone().requires_grad_()
        losses = self._losses(outputs, torch.from_numpy(np.resize(labels, self._shape)))
        if losses is None or not losses.requires_grad:
            return labels
        (slopes,) = torch.autograd.grad(losses.sum(), outputs, materialize_grads=True)
        matters = self._objective.by_label(slopes, len(slopes)).nan_to_num(0).any(-1).flatten()
        return [
            label for label, counts in zip(labels, matters.tolist(), strict=False) if not counts
        ]

    def _is_constant(self, label: int) -> bool:
        tried = [self._losses(outputs, torch.full(self._shape, label)) for outputs in self._outputs]
        # A mean over no labels is NaN.
        found = [losses.nan_to_num(0) for losses in tried if losses is not None]
        return len(found) > 1 and all(torch.equal(found[0], other) for other in found)

    def _losses(self, outputs: Tensor, labels: Tensor) -> Tensor | None:
        """None if the loss refuses them."""
        try:
            return self._objective.users_loss(outputs.clone(), labels)
        except _REFUSALS:
            return None
