"""What an attack may read."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from enum import Flag, auto
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.clients.hosts.facts import PublicFacts
from fedpoison.clients.tools import checks
from fedpoison.data import Data, Samples
from fedpoison.data.bounds import Bounds
from fedpoison.errors import ClientError
from fedpoison.gradients import Gradients, Stacked
from fedpoison.strategies import Aggregate, Context, Rule
from fedpoison.strategies.shuffling import apply_blindly
from fedpoison.support.records import WITHHELD
from fedpoison.support.streams import torch_stream
from fedpoison.training.trainer import Trainer


class Knowledge(Flag):
    """What an attack declares that it knows. Combine them with `|`.

    Examples:
        >>> knows = Knowledge.HONEST_GRADIENTS | Knowledge.DEFENCE
        >>> Knowledge.OWN_DATA in knows
        False
    """

    NOTHING = 0
    OWN_DATA = auto()
    HONEST_GRADIENTS = auto()
    HONEST_DATA = auto()
    TRUE_MODEL = auto()
    DEFENCE = auto()


@dataclass(frozen=True, kw_only=True)
class Defence:
    """What `Knowledge.DEFENCE` tells."""

    rule: Rule
    ridge: float
    state: Any
    context: Callable[[], Context]  # with all the rows' ids, and the sizes of the honest ones


@dataclass(kw_only=True)
class Attackers:
    """Which of them take part in a round, how they would train, and what goes with their rows."""

    count: int
    present: Sequence[int]
    trainer: Trainer
    sizes: Tensor
    data: Callable[[int, torch.Generator], Samples]
    bounds: Bounds
    held: Sequence[int] | None  # how many data each has, if they are sources
    buffers: Tensor | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class View:
    """One round, as the attackers see it. docs/extending.md lists what each part needs.

    Examples:
        >>> def gradients(self, view):  # of an attack that knows the honest rows and the defence
        ...     tries = [scale * view.honest.mean() for scale in (-1, -10)]
        ...     return min(tries, key=lambda row: view.probe(row) @ view.honest.mean())
    """

    parameters: Tensor  # their own copy of the model
    round: int
    poisons: int  # how many of them take part in this round
    participants: int  # how many honest ones do
    state: dict[str, Any]  # theirs to keep from round to round
    diagnostics: dict[str, float | Tensor]  # whatever is put here joins the run's history
    target: Tensor | None  # a targeted attack's
    shape: tuple[int, ...]  # of one input
    classes: int | None
    _seed: int
    _known: Mapping[Knowledge, Any]
    _honest_ids: Callable[[], np.ndarray] | None = None
    _attackers: Attackers | None = None
    _facts: PublicFacts | None = None

    @cached_property
    def generator(self) -> torch.Generator:
        """The attackers' own CPU generator, seeded anew for each round."""
        return torch_stream(self._seed, "attack", self.round)

    @cached_property
    def scratch(self) -> dict[str, Any]:
        """As `state`, for what is needed in this round alone."""
        return {}

    @property
    def attackers(self) -> list[int]:
        """Which of them take part, from 0, in the order of their rows."""
        return list(self._attackers.present if self._attackers else range(self.poisons))

    def own_data(self, most: int) -> Samples:
        """A random choice of the attackers' unpoisoned data, or all of them if they are fewer."""
        self._read(Knowledge.OWN_DATA, "own_data")
        return self._in_a_run("own_data")[0].data(most, self.generator)

    @property
    def ignored_labels(self) -> tuple[int, ...]:
        """Those that the experiment's `loss` leaves out, such as 255 for an unlabelled pixel."""
        return self._attackers.trainer.learner.ignored if self._attackers else ()

    def loss(self, parameters: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
        """Any model's mean loss on any data, as in a test. Autograd can follow it."""
        learner = self._in_a_run("loss")[0].trainer.learner
        scores = learner.scores(parameters, learner.features(inputs.flatten(1)))
        return learner.losses(scores, learner.placed(labels)).mean()

    @property
    def data(self) -> Data:
        """The run's data set, as a recipe: for its sizes, and not for the honest data."""
        return self._in_a_run("data")[1].data

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each parameter, by name, in a row's order."""
        facts = self._in_a_run("shapes")[1]
        return facts.model.layout(facts.data).of_a_row

    @property
    def rate(self) -> float:
        """A row r stands for the model `parameters - rate * r`."""
        return self._attackers.trainer.row_rate if self._attackers else 1.0

    @property
    def server_rate(self) -> float:
        """If all sent one row, the share of the way to its model that this step would go."""
        attackers, facts = self._in_a_run("server_rate")
        return facts.server_rate(self.round) / attackers.trainer.row_rate

    @property
    def gradient_floor(self) -> float | None:
        """The least `parameters @ row`, where rows must become data that cannot give any row."""
        return self._facts.gradient_floor if self._facts else None

    @property
    def weight(self) -> float:
        """The attackers' share of a mean of all rows: by their data, if the rule weighs by that."""
        attackers, facts = self._in_a_run("weight")
        if facts.honest_sizes is None:
            return self.poisons / (self.participants + self.poisons)
        theirs = attackers.sizes.sum()
        return float(theirs / (theirs + facts.honest_sizes(self.round).sum()))

    def scale_buffers(self, factor: float) -> None:
        """Send the buffers of `own` so many times as far from the global ones as they trained."""
        attackers = self._in_a_run("scale_buffers")[0]
        start = attackers.trainer.learner.buffers
        if attackers.buffers is not None and start is not None:
            attackers.buffers = start + factor * (attackers.buffers - start)

    def withhold(self) -> None:
        """Say that what is sent in this round is no attack, so that no rule is credited with it."""
        self.diagnostics[WITHHELD] = 1.0

    @cached_property
    def own(self) -> Gradients:
        """What the attackers would send after training on their own data, poisoned or not."""
        return self._read(Knowledge.OWN_DATA, "own")(self)

    @property
    def honest(self) -> Gradients:
        """This round's honest gradients."""
        return self._read(Knowledge.HONEST_GRADIENTS, "honest")

    @cached_property
    def honest_ids(self) -> Tensor:
        """Who sent each row of `honest`: (n,) integers on the CPU that stay with a participant."""
        count = len(self._read(Knowledge.HONEST_GRADIENTS, "honest_ids"))
        return torch.tensor(self._honest_ids()) if self._honest_ids else torch.arange(count)

    def honest_at(self, parameters: Tensor) -> Gradients:
        """What each honest participant would send at any model, from all of its data."""
        return self._read(Knowledge.HONEST_DATA, "honest_at").honest_at(
            parameters.to(self.parameters), self.round
        )

    def _clean_run(self, *, same_start: bool) -> Tensor:
        return self._read(Knowledge.HONEST_DATA, "honest data").clean_run(same_start)

    @property
    def true_model(self) -> Tensor:
        """The coefficients behind synthetic data, cut to the model's size."""
        return self._read(Knowledge.TRUE_MODEL, "true_model").clone()

    @property
    def rule(self) -> Rule:
        """A copy of the server's rule."""
        return deepcopy(self._read(Knowledge.DEFENCE, "rule").rule)

    @property
    def ridge(self) -> float:
        """The factor of the parameters that the server adds to the aggregate."""
        return self._read(Knowledge.DEFENCE, "ridge").ridge

    def claim(self, sizes: float | Sequence[float] | Tensor) -> None:
        """Have the attackers claim these counts of data in this round: one for all, or one each."""
        claimed = torch.as_tensor(sizes, dtype=torch.float64)
        if claimed.shape not in ((), (self.poisons,)) or not claimed.isfinite().all():
            raise ClientError(f"view.claim takes one finite number, or {self.poisons}")
        if self._attackers:
            self._attackers.sizes = (
                claimed.clamp(min=0).expand(self.poisons).to(self._attackers.sizes)
            )

    def probe(self, sent: Tensor | Gradients, honest: Gradients | None = None) -> Tensor:
        """The aggregate if the attackers sent this. The rule's state stays as it is.

        A randomised rule is probed with other random numbers than the server will draw. `honest`
        may take the place of this round's honest rows: as many of them are used as it has.
        """
        result = self._probed(sent, honest)
        return torch.zeros_like(self.parameters) if result is None else result.vector

    def _probed(
        self, sent: Tensor | Gradients, honest: Gradients | None = None
    ) -> Aggregate | None:
        defence: Defence = self._read(Knowledge.DEFENCE, "probe")
        poisons = checks.rows(sent, self.poisons, self.parameters)
        context = replace(defence.context(), stream="probe")
        if context.sizes is not None and self._attackers:
            sizes = torch.cat([context.sizes, self._attackers.sizes])
            context = context.with_senders(context.ids, sizes)
        if honest is not None and context.ids is not None:
            places = torch.arange(len(context.ids), device=context.ids.device)
            count = min(len(honest), len(places) - self.poisons)
            context = context.selecting(torch.cat([places[:count], places[-self.poisons :]]))
            honest = honest.select(slice(count)) if count < len(honest) else honest
        rows = Stacked([self.honest if honest is None else honest, poisons])
        return apply_blindly(defence.rule, rows, deepcopy(defence.state), context)

    def _in_a_run(self, attribute: str) -> tuple[Attackers, PublicFacts]:
        if self._attackers is None or self._facts is None:
            raise ClientError(f"view.{attribute} needs a fedpoison run, and a mod is in none")
        return self._attackers, self._facts

    def _read(self, knowledge: Knowledge, attribute: str) -> Any:
        if knowledge not in self._known:
            raise ClientError(f"view.{attribute} needs `knows = Knowledge.{knowledge.name}`")
        return self._known[knowledge]
