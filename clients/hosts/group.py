"""The participants that one attack controls: their data, and how they train on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.algorithms.sources import Sources
from fedpoison.clients.attack import Attack
from fedpoison.clients.hosts.honest import SourceHalf
from fedpoison.clients.tools import checks
from fedpoison.clients.tools.poison_data import PoisonData
from fedpoison.clients.view import View
from fedpoison.data import Samples
from fedpoison.data.local_data import LocalData
from fedpoison.population.plan import Senders
from fedpoison.population.roster import Roster
from fedpoison.settings.plugins import blamed
from fedpoison.training.memory import Memory
from fedpoison.training.reply import Broadcast, Reply
from fedpoison.training.trainer import Tampering


@dataclass(kw_only=True, eq=False)
class Members:
    """The attackers at some `places`. They train by `half`: honestly, or as an attack says."""

    places: range
    roster: Roster
    half: SourceHalf
    poison_data: PoisonData = PoisonData()  # noqa: RUF009 (it is frozen)
    keeps_data: bool = False  # for the result
    _poisoned: LocalData | None = None

    @cached_property
    def senders(self) -> Senders:
        return self.roster.attackers.at(self.places)

    @cached_property
    def sizes(self) -> list[int]:
        """How many data each uses."""
        return self.roster.attackers_sizes[self.places.start : self.places.stop]

    @property
    def are_sources(self) -> bool:
        """Else each is one datum."""
        return self.roster.population.sources is not None

    @property
    def step_size(self) -> int:
        """The fewest data that one of them uses in a step."""
        return min(*self.sizes, self.roster.population.batch or max(self.sizes))

    @cached_property
    def samples(self) -> Samples:
        """Their data, which most attacks never need."""
        return self.roster.attackers_data(self.places)

    @cached_property
    def owners(self) -> Tensor:
        """Of `samples`."""
        if not self.are_sources:
            return torch.arange(len(self.samples)) % len(self.sizes)
        return torch.repeat_interleave(torch.tensor(self.sizes))

    def first_batches(self, attackers: Sequence[int], round: int) -> Samples:
        """A step's worth of honest data for each of these in turn."""
        starts = torch.tensor([0, *accumulate(self.sizes)])[[*attackers]]
        places = starts[:, None] + torch.arange(self.step_size)
        return self.samples.take(places.flatten()).read(round)

    def behaving(self, broadcast: Broadcast, present: np.ndarray | None, memory: Memory) -> Sources:
        """As honest participants with their data."""
        return self.half.sources(self.senders, self._clean, present, memory, broadcast)

    def train(
        self,
        attack: Attack,
        view: View,
        state: dict[str, Any],
        sources: Callable[[LocalData, Tampering], Sources],
    ) -> Reply:
        """On their own data, as the attack poisons them."""
        fixed, key = self.poison_data.fixed, "data" if attack.data_only else "own data"
        learner, blame = self.half.trainer.learner, blamed(attack, f"in round {view.round}")

        def poisoned(samples: Samples, owners: Tensor) -> Samples:
            # Bounded first too, so that an attack labels the features that will be used.
            given = self._bounded(samples.copy())
            given.owners = owners
            with blame:
                made = self._bounded(checks.samples(attack.data(view, given), samples))
            if fixed or self.keeps_data:
                state[key] = (made.inputs, made.labels)
            return made

        def hook(name: str) -> Callable[..., Tensor] | None:
            def checked(*local: Tensor) -> Tensor:
                with blame:
                    sent = getattr(attack, name)(view, *local)
                    return checks.rows(sent, view.poisons, view.parameters).dense()

            return checked if attack.defines(name) else None

        if fixed and key not in state:
            poisoned(self.samples, self.owners)
        if self._poisoned is None:
            held = Samples(*state[key]) if fixed else self.samples
            self._poisoned = self.roster.held_by_attackers(self.places, held)
        tampering = Tampering(
            data=lambda b: learner.encode(b.samples if fixed else poisoned(b.samples, b.owners())),
            gradients=hook("local_gradients"),
            parameters=hook("local_parameters"),
        )
        return self.half.reply(sources(self._poisoned, tampering))

    @cached_property
    def _clean(self) -> LocalData:
        encoded = self.samples.mapped(self.half.trainer.learner.encode)
        return self.roster.held_by_attackers(self.places, encoded)

    def _bounded(self, samples: Samples) -> Samples:
        return Samples(self.poison_data.project(samples.inputs), samples.labels)
