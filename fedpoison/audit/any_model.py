"""How many poisons can hold any module where it is."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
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
from fedpoison.data.collation import Collated, Collation
from fedpoison.data.fields import Field, fields_of, packed
from fedpoison.engines.preflight import resolve_device
from fedpoison.errors import ConfigError, brief, unknown
from fedpoison.gradients import Dense, Gradients
from fedpoison.models.backward.chooser import CHUNK, ModuleGradients
from fedpoison.models.modules import anatomy, calling, loss_form, scales
from fedpoison.models.modules.calling import Calling
from fedpoison.models.modules.forward import Forward
from fedpoison.models.modules.loss_form import TRIED
from fedpoison.models.modules.objective import Loss, Objective
from fedpoison.settings.plugins import explained
from fedpoison.strategies import Rule
from fedpoison.strategies.forcing.certificate import certifiable, poisons_needed
from fedpoison.support.backends import backend
from fedpoison.support.placement import called_on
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
    collate_fn: Callable[[list[Any]], Any] | None = None,
    dtype: str = "float64",
    device: str | torch.device | None = None,
) -> float:
    """P*: so many attackers can hold the model at its present parameters, and fewer cannot.

    That is not yet leading it there.

    Args:
        model: it is taken in eval mode and in `dtype`, and is left as it is.
        dataset: its data, in any form that an experiment takes, are the honest participants.
        rule: as an experiment's `strategy`.
        loss: as an experiment's.
        sources: a participant for each datum, where they hold several.
        collate_fn: makes a batch of data, as a DataLoader's does.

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
        rows = _HonestRows(model, dataset, loss, sources, collate_fn, like)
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
        collate_fn: Any,
        like: Tensor,
    ) -> None:
        self._dataset, self._like, self._shares = dataset, like, _shares(dataset, sources)
        self._batches, self.dropped = partial(_batches, collation=Collation(collate_fn)), 0
        first, again = (next(self._batches(dataset, _SAMPLED), None) for _ in range(2))
        if first is None:
            raise ConfigError("the dataset is empty")
        given, labels = _flat(first)
        if again is None or not torch.equal(given.nan_to_num(), _flat(again)[0].nan_to_num()):
            raise ConfigError("the dataset must give the same data each time that it is read")
        if loss is None and labels.is_floating_point() and _are_shares(labels):
            raise ConfigError(
                "each label's entries sum to 1: give classes as integers, or a `loss`"
            )
        self._module = deepcopy(anatomy.working_copy(model)).to(like).eval()
        self._classes: int | None = None
        self._sized: dict[tuple[Field, ...], ModuleGradients] = {}
        trial = first.part(np.arange(4) % len(labels))
        self._calling, self._objective = self._tried(trial, _objective(first.labels, loss))
        forward = Forward(self._module, self._calling, self._objective)
        if not forward.trained:
            raise ConfigError("the model has no parameter with requires_grad")
        self._parameters = forward.first()
        self._size = max(1, min(CHUNK, _HELD // self._gradients(first).numbers_per_datum()))

    def __iter__(self) -> Iterator[Gradients]:
        self.dropped = 0
        for rows in self._chunks():
            self.dropped += int((~rows.finite()).sum())
            yield rows

    def _chunks(self) -> Iterator[Gradients]:
        parameters = self._parameters
        if self._shares is None:
            for batch in self._batches(self._dataset, self._size):
                yield self._gradients(batch).per_datum(parameters, self._placed(batch), 0)
            return
        step = max(1, _HELD // len(parameters))
        for start in range(0, len(self._shares), step):
            yield Dense(torch.stack([*map(self._of_source, self._shares[start : start + step])]))

    def _of_source(self, share: np.ndarray) -> Tensor:
        row, size = torch.zeros_like(self._parameters), self._size
        held = Subset(self._dataset, share.tolist())
        for batch in self._batches(held, len(share) if self._objective.reduction else size):
            samples = self._placed(batch)
            mean = self._gradients(batch)(self._parameters, samples, [len(samples)], 0)
            row.add_(mean[0], alpha=len(samples) / len(share))
        return row

    def _gradients(self, batch: Collated) -> ModuleGradients:
        """For inputs of its shapes, since a collate function may pad each batch to another."""
        fields = tuple(field._replace(token_count=None) for field in fields_of(batch.inputs))
        if fields not in self._sized:
            forward = Forward(self._module, replace(self._calling, fields=fields), self._objective)
            trial = self._placed(batch.part(np.arange(4) % len(batch.labels)))
            whole = self._objective.reduction is not None
            self._sized[fields] = ModuleGradients(forward, trial, 0, whole=whole)
        return self._sized[fields]

    @torch.enable_grad()  # by whose record a sigmoid is found
    def _tried(self, trial: Collated, objective: Objective) -> tuple[Calling, Objective]:
        (rows, labels), like = _flat(trial), self._like
        given = self._module, fields_of(trial.inputs), rows[:TRIED].to(like)
        call, outputs = called_on(like.device, calling.found, *given)
        if objective.loss is not None:
            objective = loss_form.fitted(objective, outputs, labels)
            return call, loss_form.with_own_loss(objective, like.device, like.dtype)
        scores = objective.by_label(outputs, TRIED)
        if objective.task == Task.REGRESSION and scores.shape[-1] > 1:
            if (labels % 1).any():
                raise ConfigError(
                    f"the model gives {scores.shape[-1]} scores for a label that is a real number: "
                    "give classes as integers, or give a `loss`"
                )
            objective = replace(objective, task=Task.CLASSES)
        if objective.task == Task.REGRESSION:
            return call, objective
        self._classes = max(2, scores.shape[-1])
        return call, replace(objective, scale=scales.of_outputs(scores))  # it may end in a softmax

    def _placed(self, batch: Collated) -> Samples:
        (inputs, labels), like = _flat(batch), self._like
        if (classes := self._classes) is not None:
            ignored = (labels == IGNORED) & (labels.ndim > 1)
            wrong = ((labels < 0) | (labels >= classes) | (labels % 1 != 0)) & ~ignored
            if wrong.any():
                raise ConfigError(
                    f"the model tells {classes} classes apart, but a label is "
                    f"{labels[wrong][0].item()}. For a regression, give a `loss`"
                )
        return Samples(
            inputs.to(like.device, torch.long if self._calling.takes_integers else like.dtype),
            labels.to(like.device, like.dtype if labels.is_floating_point() else torch.long),
        )


def _batches(dataset: Dataset[Any], size: int, collation: Collation) -> Iterator[Collated]:
    """Random transforms draw the same numbers in each pass."""
    with globally_seeded(0, "transforms", 0) as reseed:
        reseed(0)
        loader = iter(DataLoader(dataset, batch_size=size, collate_fn=collation))
    for place in itertools.count(1):
        with globally_seeded(0, "transforms", 0) as reseed:
            reseed(place)
            if (batch := next(loader, None)) is None:
                return
        yield batch


def _flat(batch: Collated) -> tuple[Tensor, Tensor]:
    labels = torch.tensor(batch.labels)
    labels = labels.long() if labels.dtype == torch.bool else labels
    rows = torch.tensor(packed(batch.inputs, [*batch.inputs]))
    return rows, labels[:, 0] if labels.shape[1:] == (1,) else labels


def _are_shares(labels: Tensor) -> bool:
    """As one-hot labels are, which would be taken for several labels of 0 or 1."""
    return labels.ndim == 2 and bool(((labels.sum(1) - 1).abs() < 1e-5).all())


def _objective(labels: np.ndarray, loss: Loss | None) -> Objective:
    are_integers, in_column = labels.dtype.kind != "f", labels.shape[1:] == (1,)
    real = Task.BINARY if np.isin(labels, (0, 1)).all() else Task.REGRESSION
    task, shape = Task.CLASSES if are_integers else real, () if in_column else labels.shape[1:]
    return Objective(task, shape, are_integers, loss, label_axis=1 if in_column else None)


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
