"""All the metrics of one run."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.metrics import own
from fedpoison.metrics.attack_success import AttackSuccess
from fedpoison.metrics.base import VALIDATION, Snapshot, known
from fedpoison.metrics.by_source import BySource
from fedpoison.metrics.subject import Subject
from fedpoison.models.recipe import OwnTensors
from fedpoison.training.memory import States

EVALUATIONS = 20


class Evaluation:
    """`every` is the number of rounds between evaluations, and `loss` names what may diverge."""

    needs_global_model = True  # so that a run cannot go on once that has overflowed

    def __init__(self, subject: Subject) -> None:
        setup, self._subject = subject.setup, subject
        suited = [metric for kind in known() if (metric := kind.of(subject))]
        exact = any(metric.is_exact for metric in suited)
        # The model's own come first, then those on validation data, and then the attack's.
        tested = [metric for metric in suited if not (exact and metric.needs_test_set)]
        first = [metric for metric in tested if metric.is_exact or metric.needs_test_set]
        self._columns = {metric.name: metric for metric in first}
        if setup.task.validation:
            self._columns |= {VALIDATION + m.name: m for m in suited if m.on_validation}
        self._columns |= {metric.name: metric for metric in tested}
        self._columns |= (asked := own.of(subject))
        if setup.task.validation:
            self._columns |= {VALIDATION + name: metric for name, metric in asked.items()}
        self.loss = next(metric.name for metric in tested if metric.is_loss)
        self._tests = not exact
        self._last: Snapshot | None = None
        cheap = self._columns[self.loss].is_cheap and not setup.task.validation
        self.every = setup.monitoring.evaluate_every or (
            1 if cheap else max(1, setup.method.rounds // EVALUATIONS)
        )
        ends = AttackSuccess.name in self._columns and setup.population.attack_rounds
        self._last_attacked = setup.population.attack_rounds[-1] if ends else None

    def is_due(self, round: int) -> bool:
        """A backdoor is also tested as the attack ends, which is where its lifespan starts."""
        return round % self.every == 0 or round == self._last_attacked

    def add_attack_of(self, other: Subject, prefix: str) -> None:
        """Also take the metrics of another run's attack, with `prefix` before each name."""
        theirs = (kind.of(other) for kind in known() if kind.of_attack)
        self._columns |= {prefix + metric.name: metric for metric in theirs if metric}

    def __call__(
        self,
        parameters: Tensor,
        attacks_state: Callable[[], Any] = dict,
        sources_state: Callable[[], States] | None = None,
    ) -> dict[str, Tensor]:
        subject = self._subject
        test = self._last = Snapshot(
            parameters, subject.learner, lambda: subject.test, attacks_state
        )
        validation = Snapshot(parameters, subject.learner, lambda: subject.validation)
        return {
            column: metric(validation if column.startswith(VALIDATION) else test)
            for column, metric in self._columns.items()
        }

    def by_source(self) -> pd.DataFrame | None:
        """As `Result.sources`, for the model that was evaluated last."""
        if not self._subject.setup.population.sources:
            return None
        tested = self._last.predictions if self._tests and self._last else None
        return BySource(self._subject).table(tested)

    def own_tensors(self) -> OwnTensors | None:
        """Of the sources' own models, if they have any."""
        return None

    def triggered(self) -> Samples | None:
        """As `Result.triggered`."""
        success = self._columns.get(AttackSuccess.name)
        return success.examples if isinstance(success, AttackSuccess) else None
