"""The interface of a metric."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import pandas as pd
import torch
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.metrics.subject import Subject
from fedpoison.models.base import Learner
from fedpoison.models.predictions import Predictions
from fedpoison.run_setup import Setup

VALIDATION = "validation_"
GLOBAL = "global_"  # before a metric of the global model, where sources have their own

_known: dict[str, type["Metric"]] = {}
_rising: ContextVar[Collection[str]] = ContextVar("rising", default=())


@dataclass(eq=False)
class Snapshot:
    """A model at one moment. Its metrics share one pass over the held-out data."""

    parameters: Tensor
    learner: Learner
    held_out: Callable[[], Samples]
    attacks_state: Callable[[], dict[int, Any]] = dict  # by group of attackers
    _by_class: Tensor | None = None

    @cached_property
    def predictions(self) -> Predictions:
        return self.learner.predict(self.parameters, self.held_out())

    @cached_property
    @torch.no_grad()
    def outputs(self) -> tuple[Tensor, Tensor]:
        """The model's, with the labels, on the CPU."""
        parts = [
            (self.learner.scores(self.parameters, part.inputs).cpu(), part.labels.cpu())
            for part in self.held_out().chunks()
        ]
        outputs, labels = map(torch.cat, zip(*parts, strict=True))
        return outputs, labels

    def accuracy_by_class(self, classes: int) -> Tensor:
        if self._by_class is None:
            assert self.predictions.hits is not None
            hits, counts = self.predictions.hits.double(), self.predictions.counts
            counted = torch.ones_like(hits) if counts is None else counts.double()
            # An ignored label may be no class. It adds nothing, wherever it is put.
            labels = self.held_out().labels.to(hits.device, torch.long).clamp(0, classes - 1)
            right, tested = (
                hits.new_zeros(classes).index_add_(0, labels, x) for x in (hits, counted)
            )
            self._by_class = right / tested
        return self._by_class


class Metric:
    """A subclass with a `name`, in a file of this package, is taken in each run that it suits."""

    name: ClassVar[str]
    place: ClassVar[int] = 100  # among a run's metrics, the lowest first
    label: ClassVar[str] = ""  # on an axis, if not its name
    higher_is_better: ClassVar[bool] = False  # for the defender
    is_share: ClassVar[bool] = False  # it runs from 0 to 1
    decimals: ClassVar[int | None] = None  # in a table, if its size is not to decide
    is_loss: ClassVar[bool] = False  # it grows without bound as a run diverges
    is_headline: ClassVar[bool] = False  # a comparison ranks by it, if a run has it
    is_exact: ClassVar[bool] = False  # it is over the whole population, and replaces a test set
    is_cheap: ClassVar[bool] = False  # enough for every round
    needs_test_set: ClassVar[bool] = False  # which an exact metric does away with
    on_validation: ClassVar[bool] = False  # it is also taken on validation data
    of_attack: ClassVar[bool] = False  # runs with one model and other attacks differ in it

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            _known[cls.name] = cls
        if cls.is_share:
            cls.decimals = 3

    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    @classmethod
    def of(cls, subject: Subject) -> "Metric | None":
        """The metric for one run, or None if it has no meaning there."""
        return cls(subject) if cls.suits(subject) else None

    @classmethod
    def suits(cls, subject: Subject) -> bool:
        return True

    @classmethod
    def why_not(cls, setup: Setup) -> str | None:
        """Why a run will not have it, where its settings alone tell that."""
        return None

    def for_source(self, source: Subject) -> "Metric | None":
        """For one source's own model and data. None if it has no meaning there."""
        return type(self)(source) if self.is_exact else self

    def __call__(self, snapshot: Snapshot) -> Tensor:
        """One number, which may stay on its device."""
        raise NotImplementedError


class ClassAccuracy(Metric):
    """Any of those that `accuracy_by_class` adds."""

    higher_is_better = is_share = True


class _HigherIsBetter(Metric):
    higher_is_better = True


class RunMetric(Metric):
    """It is taken once, of a whole run's history, and not of a model."""

    @classmethod
    def suits(cls, subject: Subject) -> bool:
        return False

    @classmethod
    def of_run(cls, history: pd.DataFrame, setup: Setup) -> float | None:
        """None if it has no meaning there."""
        raise NotImplementedError


def of_run(history: pd.DataFrame, setup: Setup) -> dict[str, float]:
    """The metrics that are taken of a whole history."""
    values = {m.name: m.of_run(history, setup) for m in known() if issubclass(m, RunMetric)}
    return {name: float(value) for name, value in values.items() if value is not None}


def known() -> list[type[Metric]]:
    """Every built-in metric, in the order of a table's columns."""
    return sorted(_known.values(), key=lambda metric: (metric.place, metric.name))


def named(column: str) -> type[Metric]:
    """The metric in a table's column, or else plain Metric, with its defaults."""
    name = column.removeprefix(VALIDATION).removeprefix(GLOBAL)
    if re.fullmatch(r"(class_\d+|worst_class)_accuracy", name):
        return ClassAccuracy
    return _known.get(name, _HigherIsBetter if name in _rising.get() else Metric)


@contextmanager
def higher_is_better(names: Collection[str]) -> Iterator[None]:
    """Has `named` say so of these metrics of the user's, whose code a report does not have."""
    token = _rising.set(names)
    try:
        yield
    finally:
        _rising.reset(token)
