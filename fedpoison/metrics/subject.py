"""The run that metrics are taken of, with its held-out data."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.models.base import Learner
from fedpoison.population.roster import Roster
from fedpoison.run_setup import Setup
from fedpoison.settings.plugins.holdings import seeded_for

DRAWN_TEST = 4000


@dataclass(eq=False)
class Subject:
    """Its test and validation data are encoded when they are first needed."""

    setup: Setup
    learner: Learner
    roster: Roster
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
        return self.roster.dataset.test or self._drawn(DRAWN_TEST, "test")

    @cached_property
    def test(self) -> Samples:
        return self.raw_test.mapped(self.learner.encode)

    @cached_property
    def validation(self) -> Samples:
        return self.raw_validation.mapped(self.learner.encode)

    @cached_property
    def raw_validation(self) -> Samples:
        setup = self.setup
        if setup.population.honest_data == setup.task.data.count:
            return self._drawn(setup.task.validation, "validation")
        return self.roster.dataset.train.part(setup.population.honest_data, setup.task.data.count)

    def _drawn(self, count: int, purpose: str) -> Samples:
        setup = self.setup
        with seeded_for([setup.task.data], setup.seed, purpose)():
            return setup.task.data.draw(count, setup.seed, purpose)
