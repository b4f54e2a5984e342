"""The run that metrics are taken of, with its held-out data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fedpoison.data import Dataset, Samples
from fedpoison.experiment import Experiment
from fedpoison.models.base import Learner
from fedpoison.population.plan import Attendance
from fedpoison.settings.plugins.holdings import seeded_for

DRAWN_TEST = 4000


class Holder(Protocol):
    """Knows who holds which data."""

    attendance: Attendance

    @property
    def dataset(self) -> Dataset: ...

    @property
    def shares(self) -> list[np.ndarray]: ...


@dataclass(eq=False)
class Subject:
    """Its test and validation data are encoded when they are first needed."""

    experiment: Experiment
    learner: Learner
    holder: Holder
    target: Tensor | None

    @cached_property
    def labelled_test(self) -> Samples:
        """`raw_test`, without data whose one label the loss ignores."""
        labels = self.raw_test.labels
        if not self.learner.ignored or labels.ndim > 1:
            return self.raw_test
        ignored = torch.isin(labels, labels.new_tensor(self.learner.ignored))
        return self.raw_test.take((~ignored).nonzero()[:, 0])

    @cached_property
    def raw_test(self) -> Samples:
        return self.holder.dataset.test or self._drawn(DRAWN_TEST, "test")

    @cached_property
    def test(self) -> Samples:
        return self.raw_test.mapped(self.learner.encode)

    @cached_property
    def validation(self) -> Samples:
        e = self.experiment
        if e.honest_data == e.data.count:
            return self.learner.encode(self._drawn(e.validation, "validation"))
        held_out = self.holder.dataset.train.part(e.honest_data, e.data.count)
        return held_out.mapped(self.learner.encode)

    def _drawn(self, count: int, purpose: str) -> Samples:
        e = self.experiment
        with seeded_for([e.data], e.seed, purpose)():
            return e.data.draw(count, e.seed, purpose)
