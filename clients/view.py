"""What an attack may read."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fedpoison.clients.hosts.facts import PublicFacts, TrainingFacts
from fedpoison.clients.tools import checks
from fedpoison.data import Data, Samples
from fedpoison.data.bounds import Bounds
from fedpoison.errors import ClientError, unknown
from fedpoison.gradients import Gradients
from fedpoison.models.base import Learner
from fedpoison.strategies import Aggregate, Rule
from fedpoison.support.records import WITHHELD
from fedpoison.support.streams import torch_stream
from fedpoison.training.reply import BUFFERS, LOSS, SIZE, Broadcast, Reply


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


class Defence(NamedTuple):
    """What `Knowledge.DEFENCE` tells. `probe` takes the poisons, and any other honest rows."""

    rule: Rule
    ridge: float
    probe: Callable[["View", Gradients, Gradients | None], Aggregate | None]


@dataclass(kw_only=True, slots=True)
class Attackers:
    """What a run adds to a view."""

    facts: PublicFacts
    broadcast: Broadcast
    count: int
    present: Sequence[int]
    sizes: Tensor
    data: Callable[[int, torch.Generator], Samples]
    bounds: Bounds
    held: Sequence[int] | None
    weight: Callable[[Tensor], float]  # from the sizes that they claim


@dataclass(frozen=True, kw_only=True, eq=False)
class View:
    """One round, as the attackers see it. docs/attack.md lists what each part needs.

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
    target: Tensor | None  # a targeted attack's
    shape: tuple[int, ...]  # of one input
    classes: int | None
    seed: int  # their own, which follows the run's
    diagnostics: dict[str, float | Tensor] = field(default_factory=dict)  # these join the history
    _known: Mapping[Knowledge, Any]
    _attackers: Attackers | None = None
    _trained: dict[str, Tensor] = field(default_factory=dict)  # the parts that came with `own`
    _claims: dict[str, Tensor] = field(default_factory=dict)  # those that the attack has given

    @cached_property
    def generator(self) -> torch.Generator:
        """The attackers' own CPU generator, seeded anew for each round."""
        return torch_stream(self.seed, "attack", self.round)

    @cached_property
    def scratch(self) -> dict[str, Any]:
        """As `state`, for what is needed in this round alone."""
        return {}

    @property
    def attackers(self) -> list[int]:
        """Which of them take part, from 0, in the order of their rows."""
        return list(self._attackers.present if self._attackers else range(self.poisons))

    @property
    def group_size(self) -> int:
        """How many they are, with those that do not take part."""
        return self._attackers.count if self._attackers else self.poisons

    @property
    def sizes(self) -> Tensor:
        """(poisons,): the true counts of data of those that take part."""
        return self._in_a_run("sizes").sizes.clone()

    @property
    def held(self) -> Sequence[int] | None:
        """How many data each of the whole group holds. None if each is one datum."""
        return self._attackers.held if self._attackers else None

    @property
    def bounds(self) -> Bounds:
        """Where their data's features may lie."""
        return self._in_a_run("bounds").bounds

    @property
    def told(self) -> dict[str, Tensor]:
        """A copy of what the server sent beside the model, by name."""
        told = self._attackers.broadcast.told if self._attackers else {}
        return {name: value.clone() for name, value in told.items()}

    def own_data(self, most: int) -> Samples:
        """A random choice of the attackers' unpoisoned data, or all of them if they are fewer."""
        self._read(Knowledge.OWN_DATA, "own_data")
        return self._in_a_run("own_data").data(most, self.generator)

    @property
    def learner(self) -> Learner:
        """The model at work, for what `loss` cannot do."""
        return self._in_a_run("learner").facts.trainer.learner

    @property
    def ignored_labels(self) -> tuple[int, ...]:
        """Those that the experiment's `loss` leaves out, such as 255 for an unlabelled pixel."""
        return self.learner.ignored if self._attackers else ()

    def loss(self, parameters: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
        """Any model's mean loss on any data, as in a test. Autograd can follow it."""
        learner = self.learner
        scores = learner.scores(parameters, learner.features(inputs.flatten(1)))
        return learner.losses(scores, learner.placed(labels)).mean()

    @property
    def data(self) -> Data:
        """The run's data set, as a recipe: for its sizes, and not for the honest data."""
        return self._in_a_run("data").facts.task.data

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each parameter, by name, in a row's order."""
        return self._in_a_run("shapes").facts.task.shapes

    @property
    def training(self) -> TrainingFacts:
        """The run's `rounds`, `momentum`, `local` and `optimizer`, and `last_attacked`."""
        return self._in_a_run("training").facts.training

    @property
    def rate(self) -> float:
        """A row r stands for the model `parameters - rate * r`."""
        return self._attackers.facts.trainer.row_rate if self._attackers else 1.0

    @property
    def local_rate(self) -> float:
        """Of an honest source's steps in this round."""
        return self._in_a_run("local_rate").facts.trainer.rate(self.round)

    @property
    def server_rate(self) -> float:
        """If all sent one row, the share of the way to its model that this step would go."""
        return self._in_a_run("server_rate").facts.training.server_rate(self.round) / self.rate

    @property
    def gradient_floor(self) -> float | None:
        """The least `parameters @ row`, where rows must become data that cannot give any row."""
        return self._attackers.facts.gradient_floor if self._attackers else None

    @property
    def weight(self) -> float:
        """The attackers' share of a mean of all rows: by their data, if the rule weighs by that."""
        attackers = self._in_a_run("weight")
        return attackers.weight(self._claims.get(SIZE, attackers.sizes))

    @property
    def honest_per_attacker(self) -> float:
        """How many honest rows there are for each of theirs, in rounds like this on average."""
        population = self._in_a_run("honest_per_attacker").facts.population
        return population.honest_per_attacker(self.round) * (population.poisons / self.group_size)

    def scale_buffers(self, factor: float) -> None:
        """Send the buffers of `own` so many times as far from the global ones as they trained."""
        if (start := self.learner.buffers) is not None and BUFFERS in self._trained:
            self._trained[BUFFERS] = start + factor * (self._trained[BUFFERS] - start)

    def withhold(self) -> None:
        """Say that what is sent in this round is no attack, so that no rule is credited with it."""
        self.diagnostics[WITHHELD] = 1.0

    @cached_property
    def own(self) -> Gradients:
        """What the attackers would send after training on their own data, poisoned or not."""
        trained: Reply = self._read(Knowledge.OWN_DATA, "own")(self)
        self._trained.update(trained.parts)
        return trained.rows

    @property
    def honest(self) -> Gradients:
        """This round's honest gradients."""
        return self._read(Knowledge.HONEST_GRADIENTS, "honest").rows

    @cached_property
    def honest_ids(self) -> Tensor:
        """Who sent each row of `honest`: (n,) integers on the CPU that stay with a participant."""
        return torch.tensor(self._read(Knowledge.HONEST_GRADIENTS, "honest_ids").senders.numbers)

    @property
    def honest_parts(self) -> dict[str, Tensor]:
        """A copy of what came beside each row of `honest`, by name, such as its "loss"."""
        parts = self._read(Knowledge.HONEST_GRADIENTS, "honest_parts").parts
        return {name: part.clone() for name, part in parts.items()}

    def honest_at(self, parameters: Tensor) -> Gradients:
        """What each honest participant would send at any model, from all of its data."""
        oracle = self._read(Knowledge.HONEST_DATA, "honest_at")
        return oracle.honest_at(parameters.to(self.parameters), self.round).rows

    def clean_run(self, *, same_start: bool) -> Tensor:
        """The model that the honest alone would train, from the run's start or another seed's."""
        return self._read(Knowledge.HONEST_DATA, "clean_run").clean_run(same_start)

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
        self._claims[SIZE] = self._numbers(sizes, "view.claim").clamp(min=0)

    def report(self, **parts: float | Sequence[float] | Tensor) -> None:
        """Have the attackers send these beside their rows in this round.

        Args:
            parts: `loss`, or any of the algorithm's parts: one value for all, or one each.
        """
        declared = self._attackers.facts.parts if self._attackers else {}
        for name, value in parts.items():
            if name != LOSS and name not in declared:
                raise unknown("part to report", name, {LOSS, *declared})
            if name == LOSS or declared[name].is_reported:
                self._claims[name] = self._numbers(value, f"view.report({name}=…)")
                continue
            like = declared[name].like(self.parameters)
            sent, shape = torch.as_tensor(value).detach().to(like), (self.poisons, *like.shape)
            if sent.shape not in (shape, like.shape):
                raise ClientError(
                    f"{name} must have shape {shape[1:]} or {shape}, not {tuple(sent.shape)}"
                )
            self._claims[name] = sent.expand(shape).clone(memory_format=torch.contiguous_format)

    def probe(self, sent: Tensor | Gradients, honest: Gradients | None = None) -> Tensor:
        """The aggregate if the attackers sent this. The rule's state stays as it is.

        A randomised rule is probed with other random numbers than the server will draw.

        Args:
            sent: (d,) for all of them, or a row for each.
            honest: rows to use in place of this round's honest ones.

        Returns:
            (d,), which is zero if the rule would give no answer.
        """
        answer = self.answer(sent, honest)
        return torch.zeros_like(self.parameters) if answer is None else answer.vector

    def answer(self, sent: Tensor | Gradients, honest: Gradients | None = None) -> Aggregate | None:
        """As `probe`, with the rule's whole answer. In its masks, the attackers' rows come last."""
        defence: Defence = self._read(Knowledge.DEFENCE, "probe")
        poisons = checks.rows(sent, self.poisons, self.parameters)
        if honest is None:
            self._read(Knowledge.HONEST_GRADIENTS, "honest")
        return defence.probe(self, poisons, honest)

    def _numbers(self, given: Any, taker: str) -> Tensor:
        numbers = torch.as_tensor(given, dtype=torch.float64).detach()
        if numbers.shape not in ((), (self.poisons,)) or not numbers.isfinite().all():
            raise ClientError(f"{taker} takes one finite number, or {self.poisons}")
        return numbers.expand(self.poisons).to(self.parameters.device, copy=True)

    def _in_a_run(self, attribute: str) -> Attackers:
        if self._attackers is None:
            raise ClientError(f"view.{attribute} needs a fedpoison run, and a mod is in none")
        return self._attackers

    def _read(self, knowledge: Knowledge, attribute: str) -> Any:
        if knowledge not in self._known:
            raise ClientError(f"view.{attribute} needs `knows = Knowledge.{knowledge.name}`")
        return self._known[knowledge]
