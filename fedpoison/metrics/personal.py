"""The metrics of a run in which each source has a model of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.data.partitions.groups import ByGroup
from fedpoison.metrics.accuracy import Accuracy
from fedpoison.metrics.attack_success import AttackSuccess
from fedpoison.metrics.base import GLOBAL, VALIDATION, Metric, Snapshot
from fedpoison.metrics.by_source import BySource, SourceAccuracyDeviation, WorstSourceAccuracy
from fedpoison.metrics.evaluation import EVALUATIONS, Evaluation
from fedpoison.metrics.own_data import OwnData
from fedpoison.metrics.subject import Subject
from fedpoison.metrics.target_distance import TargetDistance
from fedpoison.models.recipe import OwnTensors
from fedpoison.training.memory import States
from fedpoison.training.personal import Own, PersonalModels

_OF_THE_SERVER = (TargetDistance, WorstSourceAccuracy, SourceAccuracyDeviation)


@dataclass(eq=False)
class _Source(Subject):
    """One source's part in a run."""

    own_test: Callable[[], Samples]
    own_validation: Callable[[], Samples]

    @cached_property
    def raw_test(self) -> Samples:
        return self.own_test()

    @cached_property
    def raw_validation(self) -> Samples:
        return self.own_validation()


class PersonalEvaluation(Evaluation):
    """Each metric is the mean over the honest sources, of its value for their own models and data.

    That of a whole global model is given too, with `global_` before its name.
    """

    def __init__(self, subject: Subject, models: PersonalModels) -> None:
        super().__init__(subject)
        self._models, setup = models, subject.setup
        self.every = setup.monitoring.evaluate_every or max(1, setup.method.rounds // EVALUATIONS)
        honest = subject.roster.population.honest
        self._honest: list[int] = (
            [*range(setup.population.size)] if honest is None else honest.tolist()
        )
        self._table: dict[str, Tensor] = {}
        self._held: dict[int, Own] = {}

    @property
    def needs_global_model(self) -> bool:  # type: ignore[override]
        return not self._models.are_whole

    def __call__(
        self,
        parameters: Tensor,
        attacks_state: Callable[[], Any] = dict,
        sources_state: Callable[[], States] | None = None,
    ) -> dict[str, Tensor]:
        models, states = self._models, sources_state() if sources_state else {}
        found = ((n, models.held_in(states.get(n, {}))) for n in self._honest)
        self._held, self._parameters = {n: kept for n, kept in found if kept}, parameters
        first = models.first
        if models.are_whole and sources_state is None:  # each would start from these
            first = first._replace(parameters=parameters)
        columns = {c: m for c, m in self._columns.items() if not isinstance(m, _OF_THE_SERVER)}
        told = Snapshot(parameters, models.shared, lambda: self._subject.test, attacks_state)
        rows = [self._of(n, self._held.get(n, first), columns, told) for n in self._honest]
        self._table = dict(zip(columns, torch.stack([row for row, _ in rows]).T, strict=True))
        tested = torch.tensor([is_tested for _, is_tested in rows]).T.to(parameters.device)
        means = {
            column: values.where(counted, 0).sum() / counted.sum()
            if columns[column].is_loss
            else values.nanmean()
            for (column, values), counted in zip(self._table.items(), tested, strict=True)
        }
        return means | self._spread() | self._of_the_server(told)

    def by_source(self) -> pd.DataFrame:
        """With the metrics of each one's own model, and any global model's accuracy for it."""
        self._last = self._last if self._tests and self._models.are_whole else None
        table = BySource(self._subject).table(self._last.predictions if self._last else None)
        table = table.rename(columns={Accuracy.name: GLOBAL + Accuracy.name})
        place = int("compromised" in table) + 1
        for column, values in reversed(self._table.items()):
            each = np.full(len(table), np.nan)
            each[self._honest] = values.cpu().numpy()
            if column in (Accuracy.name, AttackSuccess.name, self.loss):
                table.insert(place, column, each)
        return table

    def own_tensors(self) -> OwnTensors:
        """What the honest sources keep, as it was last tested."""
        models, tensors = self._models, {}
        names = [name for name in models.layout.of_a_row if name in models.kept]
        for row, kept in enumerate([*self._held.values(), models.first]):
            with models.testing(kept, self._parameters) as parameters:
                state = models.learner.state_dict(parameters)
                buffers = models.learner.buffers_in_a_test(parameters)
            for name, tensor in ({name: state[name] for name in names} | buffers).items():
                if name not in tensors:
                    tensors[name] = torch.empty(
                        len(self._held) + 1, *tensor.shape, dtype=tensor.dtype
                    )
                tensors[name][row] = tensor
        rows = np.full(self._subject.setup.population.size, -1)
        rows[self._honest] = len(self._held)
        rows[[*self._held]] = np.arange(len(self._held))
        return OwnTensors(rows, tensors)

    def _of(
        self, source: int, kept: Own, columns: dict[str, Metric], told: Snapshot
    ) -> tuple[Tensor, list[bool]]:
        """Its value in each column, and whether it has data for that."""
        subject, values = self._source(source), []
        with self._models.testing(kept, told.parameters) as parameters:
            test = Snapshot(parameters, subject.learner, lambda: subject.test, told.attacks_state)
            validation = Snapshot(parameters, subject.learner, lambda: subject.validation)
            for column, metric in columns.items():
                is_validation = column.startswith(VALIDATION)
                held = "raw_validation" if is_validation else "labelled_test"
                has_data = metric.is_exact or len(getattr(subject, held))
                theirs = metric.for_source(subject) if has_data else None
                shown = validation if is_validation else test
                values.append(None if theirs is None else theirs(shown))
        missing = parameters.new_tensor(torch.nan)
        row = [(missing if v is None else v).to(parameters.device, torch.float64) for v in values]
        return torch.stack(row), [value is not None for value in values]

    def _spread(self) -> dict[str, Tensor]:
        if (each := self._table.get(Accuracy.name)) is None:
            return {}
        return {
            kind.name: kind.of_each(each) for kind in (WorstSourceAccuracy, SourceAccuracyDeviation)
        }

    def _of_the_server(self, test: Snapshot) -> dict[str, Tensor]:
        self._last, values = test, {}
        for column, metric in self._columns.items():
            if isinstance(metric, TargetDistance):
                values[column] = metric(test)
            elif (
                self._models.are_whole
                and column in self._table
                and not column.startswith(VALIDATION)
            ):
                attack, _, name = column.rpartition(" ") if metric.of_attack else ("", "", column)
                values[f"{attack} {GLOBAL}{name}".lstrip()] = metric(test)
        return values

    def _source(self, source: int) -> _Source:
        subject, setup = self._subject, self._subject.setup
        task = replace(setup.task, data=setup.task.data.at_source(source, setup.seed))
        return _Source(
            replace(setup, task=task),
            self._models.learner,
            subject.roster,
            None,
            lambda: self._own_tests.of(source),
            lambda: self._own_validation.of(source),
        )

    @cached_property
    def _own_tests(self) -> OwnData:
        return OwnData(self._subject, self._subject.raw_test, self._groups and self._groups.test)

    @cached_property
    def _own_validation(self) -> OwnData:
        owners = self._groups and self._groups.train[self._subject.setup.population.honest_data :]
        return OwnData(self._subject, self._subject.raw_validation, owners)

    @cached_property
    def _groups(self) -> Any:
        setup = self._subject.setup
        return (
            setup.task.data.grouping() if isinstance(setup.population.partition, ByGroup) else None
        )
