"""The participants that the attackers control: their data, and how they train on them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from fedpoison.clients import checks
from fedpoison.clients.attack import Attack
from fedpoison.clients.poison_data import PoisonData
from fedpoison.clients.view import View
from fedpoison.data import Samples
from fedpoison.data.batches import Batches
from fedpoison.data.local_data import LocalData, PerDatum, PerSource
from fedpoison.training.momentum import Momentum
from fedpoison.training.reply import Reply
from fedpoison.training.trainer import Tampering, Trainer

_PURPOSE = "attackers' batches"


@dataclass(kw_only=True, eq=False)
class OwnClients:
    count: int
    size: int  # how many data each uses
    are_sources: bool  # else each is one datum
    batch: int | None
    seed: int
    draw: Callable[[], Samples]  # their data, which most attacks never need
    poison_data: PoisonData
    trainer: Trainer
    momentum: Momentum
    keeps_data: bool  # for the result
    _shared: LocalData | None = None

    @cached_property
    def samples(self) -> Samples:
        return self.draw()

    def shared(self, samples: Samples) -> LocalData:
        """So many data, dealt equally among the attackers."""
        if not self.are_sources:
            batches = Batches(len(samples), self.count, self.seed, 0, _PURPOSE)
            return PerDatum(samples, batches if self.batch else None)
        size = len(samples) // self.count
        batch = self.batch if self.batch and self.batch < size else None
        each = [Batches(size, batch, self.seed, s, _PURPOSE) for s in range(self.count) if batch]
        return PerSource(samples.stored_by_row(), [size] * self.count, each, kind="attackers'")

    def train(
        self,
        attack: Attack,
        state: dict[str, Any],
        parameters: Tensor,
        present: np.ndarray | None,
        view: View,
    ) -> Reply:
        """On their own data, as the attack poisons them."""
        fixed, key = self.poison_data.fixed, "data" if attack.data_only else "own data"
        encode = self.trainer.learner.encode

        def poisoned(samples: Samples) -> Samples:
            # Bounded first too, so that an attack labels the features that will be used.
            made = checks.samples(attack.data(view, self._bounded(samples.copy())), samples)
            made = self._bounded(made)
            if fixed or self.keeps_data:
                state[key] = (made.inputs, made.labels)
            return made

        def followed(local: Tensor, gradients: Tensor) -> Tensor:
            given = attack.local_gradients(view, local, gradients)
            return checks.rows(given, view.poisons, parameters).dense()

        if fixed and key not in state:
            poisoned(self.samples)
        self._shared = self._shared or self.shared(Samples(*state[key]) if fixed else self.samples)
        tampering = Tampering(
            data=encode if fixed else lambda samples: encode(poisoned(samples)),
            gradients=followed if attack.defines("local_gradients") else None,
        )
        trained = self.trainer.train(parameters, view.round, self._shared, present, tampering)
        return self.momentum.smoothed(trained, state, present)

    def _bounded(self, samples: Samples) -> Samples:
        return Samples(self.poison_data.project(samples.inputs), samples.labels)
