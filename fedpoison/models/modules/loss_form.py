"""In which form a user's loss takes its labels, and whether it takes a mean or a sum itself."""

import math
import warnings
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from fedpoison.data import Task
from fedpoison.errors import ConfigError
from fedpoison.models.modules.objective import Objective
from fedpoison.support.streams import seeded

TRIED = 3  # data in a trial
REFUSALS = (RuntimeError, IndexError, ValueError, AssertionError, UserWarning)


def with_own_loss(objective: Objective, *placement: Any) -> Objective:
    """A loss that is a module is copied, and moved as `to` would move it."""
    if not isinstance(objective.loss, nn.Module):
        return objective
    return replace(objective, loss=deepcopy(objective.loss).to(*placement or ("cpu", torch.float)))


def fitted(objective: Objective, outputs: Any, labels: Tensor) -> Objective:
    """In the first form that its loss takes. `outputs` are those of the first few of the data."""
    like = next(leaf for leaf in tree_leaves(outputs) if torch.is_tensor(leaf))
    trial, refusals = with_own_loss(objective, like.device, like.dtype), []
    labels = labels.to(like.device, like.dtype if labels.is_floating_point() else None)
    taken = []
    with seeded(0, "trial", device=like.device), torch.inference_mode(False):
        for form in _forms(trial):
            try:
                reduction = _reduction(form, outputs, labels)
                taken.append(replace(form, loss=objective.loss, reduction=reduction))
                if reduction or not objective.label_axis or _is_separate(form, outputs, labels):
                    return taken[-1]
            except (*REFUSALS, ConfigError) as refusal:
                refusals.append(refusal)
    if not taken:
        raise refusals[0]
    return taken[0]


def _is_separate(objective: Objective, outputs: Any, labels: Tensor) -> bool:
    """Whether a datum's loss is free of the other data. It is not if a column broadcasts."""
    alone = tried(objective, _rows(outputs, [0] * TRIED), labels[[0] * TRIED])[0]
    beside = (tried(objective, outputs, labels[at])[0] for at in ([0, 1, 2], [0, -1, -2]))
    return all(torch.allclose(alone, loss) for loss in beside)


def _rows(outputs: Any, places: list[int]) -> Any:
    return tree_map_only(Tensor, lambda x: x[places] if x.shape[:1] == (TRIED,) else x, outputs)


def simplified(objective: Objective, outputs: Any) -> Objective:
    """PyTorch's plain cross-entropy is the one that an objective has anyway, on faster paths."""
    loss: Any = objective.loss
    plain = loss is nn.functional.cross_entropy or (
        type(loss) is nn.CrossEntropyLoss
        and loss.weight is None
        and not (loss.label_smoothing or loss._forward_hooks or loss._forward_pre_hooks)
    )
    if not plain or objective.label_shape or objective.ignored or objective.task == Task.REGRESSION:
        return objective
    return replace(objective, loss=None, reduction=None) if outputs.shape[1:] > (1,) else objective


def _forms(objective: Objective) -> Iterator[Objective]:
    """First as the labels were given. A loop often casts them, or adds an axis, on the way."""
    axes = [objective.label_axis]
    if not objective.label_shape:
        axes.append(None if objective.label_axis else 1)
    kinds = [objective.integer_labels]
    if objective.integer_labels or objective.task != Task.REGRESSION:
        kinds.append(not objective.integer_labels)
    for axis in axes:
        yield from (replace(objective, label_axis=axis, integer_labels=kind) for kind in kinds)


def _reduction(objective: Objective, outputs: Any, labels: Tensor) -> Any:
    given, shape = tried(objective, outputs, labels[:TRIED]), (TRIED, *objective.label_shape)
    each = [shape, (TRIED,), (TRIED, 1), (TRIED, objective.label_axis)]
    if not isinstance(given, Tensor) or given.shape not in (*each, (), (1,)):
        found = f"shape {tuple(given.shape)}" if torch.is_tensor(given) else type(given).__name__
        raise ConfigError(
            f"loss gives {found} for {TRIED} data, but must give a tensor: a loss for each datum, "
            "their mean or their sum"
        )
    if given.shape in each:
        return None
    # A sum doubles with the batch. A loss of 0 does not tell, so other labels are then tried.
    twice = _rows(outputs, [*range(TRIED)] * 2)
    for some in (labels.roll(shift, 0)[:TRIED] for shift in range(len(labels))):
        if abs(once := float(tried(objective, outputs, some))) > 0:
            doubled = float(tried(objective, twice, torch.cat([some, some])))
            return "sum" if math.isclose(doubled, 2 * once, rel_tol=1e-3) else "mean"
    return "sum" if getattr(objective.loss, "reduction", None) == "sum" else "mean"


@torch.enable_grad()
def tried(objective: Objective, outputs: Any, labels: Tensor) -> Any:
    """What the loss gives. It raises if there is no gradient, or if PyTorch must broadcast."""
    leaves = tree_map_only(
        Tensor, lambda x: x.detach().clone().requires_grad_(x.is_floating_point()), outputs
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Using a target size")
        given = objective.users_loss(tree_map_only(Tensor, Tensor.clone, leaves), labels.clone())
    followed = [x for x in tree_leaves(leaves) if torch.is_tensor(x) and x.requires_grad]
    if torch.is_tensor(given) and given.requires_grad:
        torch.autograd.grad(given.sum(), followed, allow_unused=True)
    return given.detach() if torch.is_tensor(given) else given
