"""Rare inputs that the honest lack, as a backdoor without a trigger."""

from functools import cached_property
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import BeforeValidator
from torch import Tensor

from fedpoison.clients.backdoors.poison import Aim, Poison, check_classes
from fedpoison.data import Arrays, Data, Dataset, Samples
from fedpoison.errors import ConfigError


def _resolved(spec: Any) -> Data:
    if isinstance(spec, np.ndarray | Tensor):
        return Arrays(inputs=spec, labels=np.zeros(len(spec), int))
    return Data.resolve(spec)


Cases = Annotated[Data, BeforeValidator(_resolved)]


class EdgeCases(Poison):
    """Your own `cases`, an array of inputs or any data, take the place of the attackers' data.

    Success is measured on their test set. `source_class` takes only the cases of that class.
    """

    name = "edge-cases"
    cases: Cases

    def check(self, aim: Aim) -> None:
        check_classes(aim, self.cases)
        theirs, ours = ([size for size in d.shape if size > 1] for d in (self.cases, aim.data))
        if theirs != ours and self.cases.shape != (aim.data.width,):
            raise ConfigError(
                f"the edge cases have shape {self.cases.shape}, but the inputs of data "
                f"{aim.data.title!r} have shape {aim.data.shape}"
            )

    def eligible(self, samples: Samples, aim: Aim) -> Tensor:
        return torch.ones(len(samples), dtype=torch.bool)

    def planted(self, samples: Samples, aim: Aim) -> Samples:
        places = self._places(cases := self._loaded.train, aim)
        drawn = places[torch.randint(len(places), (len(samples),), generator=aim.generator)]
        rows = aim.rows(samples, cases.take(drawn).inputs)
        return Samples(rows, torch.full_like(samples.labels, aim.target_class))

    def tested(self, test: Samples, aim: Aim) -> Samples:
        self._places(self._loaded.train, aim)
        cases = self._loaded.test or self.cases.draw(len(test), 0, "test")
        inputs = cases.take(self._places(cases, aim)).inputs
        beside = test.take(torch.arange(len(inputs)) % len(test))  # for any other inputs
        return Samples(
            aim.rows(beside, inputs), test.labels.new_full((len(inputs),), aim.target_class)
        )

    def _places(self, cases: Samples, aim: Aim) -> Tensor:
        if not len(places := super().eligible(cases, aim).nonzero()[:, 0]):
            raise ConfigError(f"the edge cases have too few data of class {aim.source_class}")
        return places

    @cached_property
    def _loaded(self) -> Dataset:
        return self.cases.load(0)
