"""The metrics that an experiment asks for: the user's own, and accuracy by class."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from fedpoison.errors import ConfigError, PluginError, brief
from fedpoison.metrics.base import GLOBAL, VALIDATION, ClassAccuracy, Metric, Snapshot, named
from fedpoison.metrics.subject import Subject
from fedpoison.run_setup import Setup
from fedpoison.settings.plugins import explained
from fedpoison.support.records import is_reserved
from fedpoison.support.streams import globally_seeded

BY_CLASS = "accuracy_by_class"

_MAX_CLASSES = 1000
_OF_TABLES = {"status", "run", "rounds_run", "panel", "outdated"}


class UsersMetric(Metric):
    """A function of (outputs, labels), whose failure is told in its own name."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function

    def __call__(self, snapshot: Snapshot) -> Tensor:
        outputs, labels = snapshot.outputs
        if not outputs.isfinite().all():  # the run has diverged, which is no fault of the metric's
            return torch.tensor(torch.nan)
        code = self._function if hasattr(self._function, "__code__") else type(self._function)
        with explained(f"metric {self._name!r}", code), globally_seeded(0, "metric"):
            # A copy, since an object such as torchmetrics' would remember its earlier calls.
            value = deepcopy(self._function)(outputs.clone(), labels.clone())
        try:
            return torch.tensor(float(value), dtype=torch.float64)
        except (TypeError, ValueError, RuntimeError):
            raise PluginError(
                f"metric {self._name!r} gave {brief(value)}, not one number"
            ) from None


class OfClass(ClassAccuracy):
    """With no class, the least of them all. A class that has no test data has NaN."""

    def __init__(self, subject: Subject, label: int | None) -> None:
        self.subject, self._own = subject, label

    def __call__(self, snapshot: Snapshot) -> Tensor:
        each = snapshot.accuracy_by_class(self.subject.learner.classes or 0)
        return each.nan_to_num(1).min() if self._own is None else each[self._own]


def names(setup: Setup) -> list[str]:
    """Those of `metrics`, checked."""
    asked = setup.monitoring.metrics
    shadowed = {GLOBAL + name for name in asked}
    for name in (name for name, function in asked.items() if function is not None):
        ours = hasattr(kind := named(name), "name") or kind is ClassAccuracy
        ours = ours or is_reserved(name) or name in (*_OF_TABLES, BY_CLASS)
        if ours or name.startswith((VALIDATION, "untrained_")) or name in shadowed:
            raise ConfigError(f"the name {name!r} is taken by fedpoison: give your metric another")
    return [*(name for name in asked if name != BY_CLASS), *_classes(setup)]


def of(subject: Subject) -> dict[str, Metric]:
    """A run's, by name."""
    setup = subject.setup
    asked, classes = setup.monitoring.metrics, _classes(setup)
    if classes and not subject.learner.classifies:
        raise ConfigError(f"{BY_CLASS} needs a model that gives a score for each class")
    return {
        name: UsersMetric(name, function)
        if (function := asked.get(name))
        else OfClass(subject, classes[name])
        for name in names(setup)
    }


def _classes(setup: Setup) -> dict[str, int | None]:
    if BY_CLASS not in setup.monitoring.metrics:
        return {}
    classes = setup.task.model.classes(setup.task.data, setup.task.loss) or 0
    if not 0 < classes <= _MAX_CLASSES or setup.task.data.label_shape:
        raise ConfigError(
            f"{BY_CLASS} needs one label for each datum, of at most {_MAX_CLASSES:,} classes"
        )
    each = {f"class_{label}_accuracy": label for label in range(classes)}
    return {"worst_class_accuracy": None, **each}
