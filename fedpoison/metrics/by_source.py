"""How well the model serves each source."""

from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fedpoison.data.partitions.groups import ByGroup
from fedpoison.metrics.base import Metric, Snapshot
from fedpoison.metrics.subject import Subject
from fedpoison.models.predictions import Predictions

_MAX_COUNTS = 2_000_000  # sources times classes


class BySource:
    """A source's accuracy is that on its own group's test data, if it has such.

    Otherwise it is the test accuracy of each class, weighted by the source's own mix of classes.
    """

    def __init__(self, subject: Subject) -> None:
        setup, self._subject = subject.setup, subject
        self._groups = (
            setup.task.data.grouping() if isinstance(setup.population.partition, ByGroup) else None
        )
        self._own_tests = None if self._groups is None else self._groups.test
        self._classes = subject.learner.classes or 0
        if self._classes * (setup.population.sources or 0) > _MAX_COUNTS:
            self._classes = 0
        mixes = self._classes and not setup.task.data.label_shape
        self.has_accuracy = subject.learner.classifies and bool(
            self._own_tests is not None or mixes
        )

    def accuracies(self, predictions: Predictions) -> Tensor:
        """(sources,), with NaN for one that nothing tests."""
        assert predictions.hits is not None
        hits = predictions.hits.double()
        counts = (
            torch.ones_like(hits) if predictions.counts is None else predictions.counts.double()
        )
        keys: Tensor | np.ndarray | None = self._own_tests
        if keys is None:  # an ignored label may be no class. It adds nothing, wherever it is put
            keys = self._subject.raw_test.labels.long().clamp(0, self._classes - 1)
        places = (torch.as_tensor(keys) + 1).to(hits.device)  # strangers go to place 0
        length = 1 + (
            self._classes if self._own_tests is None else len(self._subject.roster.shares)
        )
        right, tested = (
            hits.new_zeros(length).index_add_(0, places, x)[1:] for x in (hits, counts)
        )
        if self._own_tests is not None:
            return right / tested
        mix = torch.from_numpy(self._class_counts).to(hits) * (tested > 0)
        return mix @ (right / tested).nan_to_num(0) / mix.sum(1)

    def table(self, predictions: Predictions | None) -> pd.DataFrame:
        shares = self._subject.roster.shares
        columns = {"size": np.array([len(share) for share in shares])}
        if (population := self._subject.roster.population).compromised:
            columns["compromised"] = np.bincount(population.attackers, minlength=len(shares))
        if predictions is not None and self.has_accuracy:
            columns["accuracy"] = self.accuracies(predictions).cpu().numpy()
        columns |= {f"class {label}": counts for label, counts in enumerate(self._class_counts.T)}
        names = None if self._groups is None else self._groups.names
        return pd.DataFrame(columns, index=names).rename_axis("source")

    @cached_property
    def _class_counts(self) -> np.ndarray:
        roster = self._subject.roster
        if not self._classes:
            return np.empty((len(roster.shares), 0), int)
        labels = roster.dataset.train.labels.long().numpy()
        owned = (labels[share].ravel() for share in roster.shares)
        ignored = self._subject.learner.ignored
        counted = (held[(held >= 0) & ~np.isin(held, ignored)] for held in owned)
        return np.stack([np.bincount(held, minlength=self._classes) for held in counted])


class _OverSources(Metric):
    is_share = needs_test_set = True

    @classmethod
    def suits(cls, subject: Subject) -> bool:
        return (
            isinstance(subject.setup.population.partition, ByGroup)
            and BySource(subject).has_accuracy
        )

    def __init__(self, subject: Subject) -> None:
        self._by_source = BySource(subject)

    @staticmethod
    def of_each(accuracies: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, snapshot: Snapshot) -> Tensor:
        return self.of_each(self._by_source.accuracies(snapshot.predictions))


class WorstSourceAccuracy(_OverSources):
    """The least accuracy among natural sources."""

    name, place, label = "worst_source_accuracy", 31, "the worst source's test accuracy"
    higher_is_better = True

    @staticmethod
    def of_each(accuracies: Tensor) -> Tensor:
        return accuracies.nan_to_num(1).min()


class SourceAccuracyDeviation(_OverSources):
    """The standard deviation of their accuracies."""

    name, place, label = "source_accuracy_std", 32, "deviation of the sources' accuracies"

    @staticmethod
    def of_each(accuracies: Tensor) -> Tensor:
        return (accuracies - accuracies.nanmean()).square().nanmean().sqrt()
