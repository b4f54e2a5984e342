"""The participants that the attackers control: their data, and how they train on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.tools import checks
from fedpoison.clients.tools.poison_data import PoisonData
from fedpoison.clients.view import View
from fedpoison.data import Samples
from fedpoison.data.local_data import LocalData
from fedpoison.training.momentum import Momentum
from fedpoison.training.reply import Reply
from fedpoison.training.send import Sender
from fedpoison.training.trainer import Tampering, Trainer


@dataclass(kw_only=True, eq=False)
class OwnClients:
    """They train honestly, or as an attack tells them to."""

    sizes: Sequence[int]  # how many data each uses
    step_size: int  # the fewest that one of them uses in a step
    are_sources: bool  # else each is one datum
    draw: Callable[[], Samples]  # their data, which most attacks never need
    holding: Callable[[Samples], LocalData]  # deals so many data out among them
    poison_data: PoisonData
    trainer: Trainer
    momentum: Momentum
    sender: Sender  # for the rounds in which they behave
    numbers: np.ndarray  # theirs as participants
    keeps_data: bool  # for the result
    _held: LocalData | None = None

    @cached_property
    def samples(self) -> Samples:
        return self.draw()

    def true_sizes(self, present: np.ndarray | None) -> Tensor:
        return self._sizes if present is None else self._sizes[torch.from_numpy(present)]

    def first_batches(self, attackers: Sequence[int], round: int) -> Samples:
        """A step's worth of honest data for each of these in turn."""
        starts = torch.tensor([0, *accumulate(self.sizes)])[[*attackers]]
        places = starts[:, None] + torch.arange(self.step_size)
        return self.samples.take(places.flatten()).read(round)

    def behave(
        self, state: dict[str, Any], parameters: Tensor, round: int, present: np.ndarray | None
    ) -> Reply:
        """What honest participants with their data would send."""
        trained = self.trainer.train(parameters, round, self._clean, present)
        smoothed = self.momentum.smoothed(trained, state, present)
        sources = self.numbers if present is None else self.numbers[present]
        sent = self.sender.sent(smoothed, state, sources.tolist(), round)
        return replace(sent, sizes=self.true_sizes(present))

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

        def poisoned(samples: Samples, owners: Tensor) -> Samples:
            # Bounded first too, so that an attack labels the features that will be used.
            given = self._bounded(samples.copy())
            given.owners = owners
            made = self._bounded(checks.samples(attack.data(view, given), samples))
            if fixed or self.keeps_data:
                state[key] = (made.inputs, made.labels)
            return made

        def hook(name: str) -> Callable[..., Tensor] | None:
            def checked(*local: Tensor) -> Tensor:
                return checks.rows(
                    getattr(attack, name)(view, *local), view.poisons, parameters
                ).dense()

            return checked if attack.defines(name) else None

        if fixed and key not in state:
            poisoned(self.samples, self.owners)
        self._held = self._held or self.holding(Samples(*state[key]) if fixed else self.samples)
        tampering = Tampering(
            data=lambda b: encode(b.samples if fixed else poisoned(b.samples, b.owners())),
            gradients=hook("local_gradients"),
            parameters=hook("local_parameters"),
            local=attack.local_training if attack.defines("local_training") else None,
        )
        trained = self.trainer.train(parameters, view.round, self._held, present, tampering)
        return self.momentum.smoothed(trained, state, present)

    @cached_property
    def owners(self) -> Tensor:
        """Of `samples`."""
        if not self.are_sources:
            return torch.arange(len(self.samples)) % len(self.sizes)
        return torch.repeat_interleave(torch.tensor(self.sizes))

    @cached_property
    def _sizes(self) -> Tensor:
        return torch.tensor(self.sizes, dtype=torch.float64).to(self.trainer.learner.device)

    @cached_property
    def _clean(self) -> LocalData:
        return self.holding(self.samples.mapped(self.trainer.learner.encode))

    def _bounded(self, samples: Samples) -> Samples:
        return Samples(self.poison_data.project(samples.inputs), samples.labels)
