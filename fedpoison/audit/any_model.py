"""How many poisons can hold any module where it is."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

from fedpoison.data import Samples, Task
from fedpoison.data.base import IGNORED
from fedpoison.engines.preflight import resolve_device
from fedpoison.errors import ConfigError, brief, unknown
from fedpoison.gradients import Dense, Gradients
from fedpoison.models.backward.chooser import CHUNK, ModuleGradients
from fedpoison.models.modules import anatomy, scales
from fedpoison.models.modules.forward import Forward
from fedpoison.models.modules.objective import Loss, Objective
from fedpoison.settings.plugins import explained
from fedpoison.strategies import Rule
from fedpoison.strategies.forcing.certificate import certifiable, poisons_needed
from fedpoison.support.backends import backend
from fedpoison.support.streams import globally_seeded
from fedpoison.support.surroundings import usual_torch

_HELD = 1 << 23  # numbers in one chunk of gradients
_SAMPLED = 256  # data from which the kind of label is told


def certify(
    model: nn.Module,
    dataset: Dataset[Any],
    rule: Rule | str,
    *,
    loss: Loss | None = None,
    sources: Sequence[Any] | np.ndarray | Tensor | None = None,
    dtype: str = "float64",
    device: str | torch.device | None = None,
) -> float:
    """P*: so many attackers can hold the model at its present parameters, and fewer cannot.

    That is not yet leading it there.

    Args:
        model: it is taken in eval mode and in `dtype`, and is left as it is.
        dataset: (input, label) pairs, each of which is an honest participant.
        rule: as an experiment's `strategy`.
        loss: it gives a number for each datum, as in an experiment.
        sources: a participant for each datum, where they hold several.

    Returns:
        P*, which may have a fraction or be infinite.

    Examples:
        >>> import torch
        >>> import fedpoison as fp
        >>> alike = torch.utils.data.TensorDataset(torch.ones(30, 4), torch.zeros(30).long())
        >>> round(fp.certify(torch.nn.Linear(4, 3), alike, "geomed"))  # all 30 pull one way
        30
    """
    rule = certifiable(rule)
    if not isinstance(model, nn.Module):
        raise ConfigError(f"certify takes a torch.nn.Module, not {brief(model)}")
    if dtype not in (dtypes := ("float64", "float32")):
        raise unknown("dtype", dtype, dtypes)
    like = torch.zeros((), dtype=getattr(torch, dtype), device=resolve_device(device))
    with (
        explained(f"certifying {type(model).__name__!r} in {dtype}", type(model)),
        ExitStack() as stack,
    ):
        stack.enter_context(usual_torch())
        if anatomy.recurs(model):
            stack.enter_context(backend(like).without_cudnn())
        rows = _HonestRows(model, dataset, loss, sources, like)
        needed = poisons_needed(rows, rule)
    if rows.dropped:
        warnings.warn(f"{rows.dropped:,} gradients with NaN or infinity are left out", stacklevel=2)
    return needed


class _HonestRows:
    """The gradients in chunks, which are worked out anew each time that they are read."""

    def __init__(
        self,
        model: nn.Module,
        dataset: Dataset[Any],
        loss: Loss | None,
        sources: Any,
        like: Tensor,
    ) -> None:
        self._dataset, self._like, self._shares = dataset, like, _shares(dataset, sources)
        self._batches, self.dropped = partial(_batches, squeeze=loss is None), 0
        first, again = (next(self._batches(dataset, _SAMPLED), None) for _ in range(2))
        if first is None:
            raise ConfigError("the dataset is empty")
        inputs, labels = first
        if again is None or not torch.equal(inputs.nan_to_num(), again[0].nan_to_num()):
            raise ConfigError("the dataset must give the same data each time that it is read")
        if loss is None and labels.is_floating_point() and _are_shares(labels):
            raise ConfigError(
                "each label's entries sum to 1: give classes as integers, or a `loss`"
            )
        loss = deepcopy(loss).to(like) if isinstance(loss, nn.Module) else loss
        objective = Objective(_task(labels), labels.shape[1:], not labels.is_floating_point(), loss)
        module = deepcopy(model).to(like).eval()
        self._forward = Forward(module, inputs.shape[1:], objective, overwrites=True)
        if not self._forward.trained:
            raise ConfigError("the model has no parameter with requires_grad")
        self._dtype = like.dtype
        self._classes: int | None = None
        trial = torch.arange(4) % len(labels)
        self._try(inputs[trial])
        self._gradients = ModuleGradients(
            self._forward, self._placed(inputs[trial], labels[trial]), 0, whole=False
        )
        self._size = max(1, min(CHUNK, _HELD // self._gradients.numbers_per_datum()))

    def __iter__(self) -> Iterator[Gradients]:
        self.dropped = 0
        for rows in self._chunks():
            self.dropped += int((~rows.finite()).sum())
            yield rows

    def _chunks(self) -> Iterator[Gradients]:
        parameters = self._forward.first()
        if self._shares is None:
            for batch in self._batches(self._dataset, self._size):
                yield self._gradients.per_datum(parameters, self._placed(*batch), 0)
            return
        step = max(1, _HELD // len(parameters))
        for start in range(0, len(self._shares), step):
            some = self._shares[start : start + step]
            yield Dense(torch.stack([self._of_source(parameters, share) for share in some]))

    def _of_source(self, parameters: Tensor, share: np.ndarray) -> Tensor:
        row = torch.zeros_like(parameters)
        for inputs, labels in self._batches(Subset(self._dataset, share.tolist()), self._size):
            mean = self._gradients(parameters, self._placed(inputs, labels), [len(labels)], 0)
            row.add_(mean[0], alpha=len(labels) / len(share))
        return row

    @torch.no_grad()
    def _try(self, inputs: Tensor) -> None:
        """Integer inputs become floats, unless the module refuses those."""
        flat, objective = inputs.flatten(1).to(self._like.device), self._forward.objective
        try:
            outputs = self._forward(None, flat.to(self._like))
        except (RuntimeError, TypeError, IndexError, ValueError, AssertionError):
            if inputs.is_floating_point():
                raise
            self._dtype, outputs = torch.long, self._forward(None, flat.long())
        if objective.loss is not None:
            objective.check_loss(outputs, len(inputs), like=flat.to(self._like))
            return
        scores = objective.by_label(outputs, len(inputs)).shape[-1]
        if objective.task == Task.REGRESSION and scores > 1:
            raise ConfigError(
                f"the model gives {scores} scores for a label that is a real number: give classes "
                "as integers, or give a `loss`"
            )
        self._classes = None if objective.task == Task.REGRESSION else max(2, scores)
        if self._classes:  # the module may end in a sigmoid or a softmax
            scale = scales.of_outputs(objective.by_label(outputs, len(inputs)))
            self._forward.objective = replace(objective, scale=scale)

    def _placed(self, inputs: Tensor, labels: Tensor) -> Samples:
        if (classes := self._classes) is not None:
            ignored = (labels == IGNORED) & (labels.ndim > 1)
            wrong = ((labels < 0) | (labels >= classes) | (labels % 1 != 0)) & ~ignored
            if wrong.any():
                raise ConfigError(
                    f"the model tells {classes} classes apart, but a label is "
                    f"{labels[wrong][0].item()}. For a regression, give a `loss`"
                )
        kind = self._like.dtype if labels.is_floating_point() else torch.long
        return Samples(
            inputs.flatten(1).to(self._like.device, self._dtype), labels.to(self._like.device, kind)
        )


def _batches(dataset: Dataset[Any], size: int, *, squeeze: bool) -> Iterator[tuple[Tensor, Tensor]]:
    """Random transforms draw the same numbers in each pass."""
    with globally_seeded(0, "transforms", 0) as reseed:
        reseed(0)
        loader = iter(DataLoader(dataset, batch_size=size))
    for place in itertools.count(1):
        with globally_seeded(0, "transforms", 0) as reseed:
            reseed(place)
            if (batch := next(loader, None)) is None:
                return
        if not (isinstance(batch, list) and len(batch) == 2 and all(map(torch.is_tensor, batch))):
            raise ConfigError("each datum of the dataset must be a pair: an input, and a label")
        inputs, labels = batch
        labels = labels.long() if labels.dtype == torch.bool else labels
        yield inputs, labels[:, 0] if squeeze and labels.shape[1:] == (1,) else labels


def _are_shares(labels: Tensor) -> bool:
    """As one-hot labels are, which would be taken for several labels of 0 or 1."""
    return labels.ndim == 2 and bool(((labels.sum(1) - 1).abs() < 1e-5).all())


def _task(labels: Tensor) -> Task:
    if not labels.is_floating_point():
        return Task.CLASSES
    return Task.BINARY if ((labels == 0) | (labels == 1)).all() else Task.REGRESSION


def _shares(dataset: Any, sources: Any) -> list[np.ndarray] | None:
    """The places of each source's data."""
    if sources is None:
        return None
    if isinstance(dataset, IterableDataset):
        raise ConfigError("`sources` needs a Dataset that can be indexed, not an IterableDataset")
    names = sources.cpu().numpy() if torch.is_tensor(sources) else np.asarray(sources)
    if names.shape != (len(dataset),) or pd.isna(names).any():
        raise ConfigError(f"`sources` must name the source of each of the {len(dataset):,} data")
    return list(pd.Series(names).groupby(names).indices.values())
