"""How many poisons can hold any module where it is."""

import itertools
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

from fedpoison.data import Samples, Task
from fedpoison.data.base import IGNORED
from fedpoison.engines.preflight import resolve_device
from fedpoison.errors import ConfigError, brief
from fedpoison.gradients import Dense, Gradients
from fedpoison.models import modules
from fedpoison.models.forward import Forward, exactly
from fedpoison.models.module_gradients import CHUNK, ModuleGradients
from fedpoison.models.objective import Loss, Objective
from fedpoison.settings.plugins import explained
from fedpoison.strategies import Rule
from fedpoison.strategies.certificate import certifiable, poisons_needed
from fedpoison.support.streams import globally_seeded

_HELD = 1 << 23  # numbers in one chunk of gradients
_SAMPLED = 256  # data from which the kind of label is told


def certify(
    model: nn.Module,
    dataset: Dataset[Any],
    rule: Rule | str,
    *,
    loss: Loss | None = None,
    sources: Sequence[Any] | np.ndarray | Tensor | None = None,
    device: str | torch.device | None = None,
) -> float:
    """P*: so many poisoners can hold the model at its present parameters, and fewer cannot.

    That is not yet leading it there. Each (input, label) pair of `dataset` is an honest
    participant, unless `sources` names one for each datum. `loss` gives a number for each datum, as
    in an experiment. The model is taken in eval mode and in float64, and is left as it is.
    """
    rule = certifiable(rule)
    if not isinstance(model, nn.Module):
        raise ConfigError(f"certify takes a torch.nn.Module, not {brief(model)}")
    place, name = resolve_device(device), type(model).__name__
    with explained(f"certifying {name!r}", type(model)), exactly(place):
        return poisons_needed(_HonestRows(model, dataset, loss, sources, place), rule)


class _HonestRows:
    """The gradients in chunks, which are worked out anew each time that they are read."""

    def __init__(
        self,
        model: nn.Module,
        dataset: Dataset[Any],
        loss: Loss | None,
        sources: Any,
        device: torch.device,
    ) -> None:
        self._dataset, self._device, self._shares = dataset, device, _shares(dataset, sources)
        inputs, labels = next(_batches(dataset, _SAMPLED), (None, None))
        if inputs is None or labels is None:
            raise ConfigError("the dataset is empty")
        loss = deepcopy(loss).to(device, torch.float64) if isinstance(loss, nn.Module) else loss
        objective = Objective(_task(labels), labels.shape[1:], not labels.is_floating_point(), loss)
        module = modules.working_copy(model).to(device, torch.float64).eval()
        self._forward = Forward(module, inputs.shape[1:], objective, overwrites=True)
        if not self._forward.trained:
            raise ConfigError("the model has no parameter with requires_grad")
        self._dtype = torch.float64
        self._classes: int | None = None
        trial = torch.arange(4) % len(labels)
        self._try(inputs[trial])
        self._gradients = ModuleGradients(
            self._forward, self._placed(inputs[trial], labels[trial]), 0, whole=False
        )
        self._size = max(1, min(CHUNK, _HELD // self._gradients.numbers_per_datum()))

    def __iter__(self) -> Iterator[Gradients]:
        parameters = self._forward.first()
        if self._shares is None:
            for batch in _batches(self._dataset, self._size):
                yield self._gradients.per_datum(parameters, self._placed(*batch), 0)
            return
        step = max(1, _HELD // len(parameters))
        for start in range(0, len(self._shares), step):
            some = self._shares[start : start + step]
            yield Dense(torch.stack([self._of_source(parameters, share) for share in some]))

    def _of_source(self, parameters: Tensor, share: np.ndarray) -> Tensor:
        row = torch.zeros_like(parameters)
        for inputs, labels in _batches(Subset(self._dataset, share.tolist()), self._size):
            mean = self._gradients(parameters, self._placed(inputs, labels), [len(labels)], 0)
            row.add_(mean[0], alpha=len(labels) / len(share))
        return row

    @torch.no_grad()
    def _try(self, inputs: Tensor) -> None:
        """Integer inputs become floats, unless the module refuses those."""
        flat, objective = inputs.flatten(1).to(self._device), self._forward.objective
        try:
            outputs = self._forward(None, flat.double())
        except (RuntimeError, TypeError, IndexError, ValueError, AssertionError):
            if inputs.is_floating_point():
                raise
            self._dtype, outputs = torch.long, self._forward(None, flat.long())
        if objective.loss is not None:
            objective.check_loss(outputs, len(inputs), like=flat.double())
            return
        scores = objective.by_label(outputs, len(inputs)).shape[-1]
        if objective.task == Task.REGRESSION and scores > 1:
            raise ConfigError(
                f"the model gives {scores} scores for a label that is a real number: give classes "
                "as integers, or give a `loss`"
            )
        self._classes = None if objective.task == Task.REGRESSION else max(2, scores)

    def _placed(self, inputs: Tensor, labels: Tensor) -> Samples:
        if (classes := self._classes) is not None:
            ignored = (labels == IGNORED) & (labels.ndim > 1)
            wrong = ((labels < 0) | (labels >= classes) | (labels % 1 != 0)) & ~ignored
            if wrong.any():
                raise ConfigError(
                    f"the model tells {classes} classes apart, but a label is "
                    f"{labels[wrong][0].item()}. For a regression, give a `loss`"
                )
        kind = torch.float64 if labels.is_floating_point() else torch.long
        return Samples(
            inputs.flatten(1).to(self._device, self._dtype), labels.to(self._device, kind)
        )


def _batches(dataset: Dataset[Any], size: int) -> Iterator[tuple[Tensor, Tensor]]:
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
        yield inputs, labels[:, 0] if labels.shape[1:] == (1,) else labels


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
