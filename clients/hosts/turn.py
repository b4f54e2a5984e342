"""One group's turn in a round, and the part of it that its attack is shown."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.algorithms.replies import Inbox
from fedpoison.algorithms.sources import NO_DATA, Sources
from fedpoison.clients.attack import Attack
from fedpoison.clients.hosts.facts import Oracle, PublicFacts
from fedpoison.clients.hosts.group import Members
from fedpoison.clients.tools import checks
from fedpoison.clients.view import Attackers, Defence, Knowledge, View
from fedpoison.data import Samples
from fedpoison.data.local_data import LocalData
from fedpoison.gradients import Gradients
from fedpoison.population.plan import Plan, Senders
from fedpoison.settings.plugins.holdings import Seeded
from fedpoison.strategies import Aggregate, Context
from fedpoison.support.records import ATTACK, numbers
from fedpoison.training.memory import Memory
from fedpoison.training.reply import LOSS, UPDATE, Broadcast, Reply
from fedpoison.training.trainer import HONEST, Tampering


@dataclass(frozen=True, kw_only=True)
class Team:
    """A group of attackers in a run, with all that they have."""

    attack: Attack
    members: Members
    facts: PublicFacts
    oracle: Oracle
    holds_data: bool
    seeded: Seeded  # a user's generators, for a round

    @cached_property
    def knows(self) -> list[Knowledge]:
        return list(self.attack.knows)


@dataclass(eq=False)
class Turn:
    """`honest` has rows only if the attack may see them. `state` lasts from round to round."""

    team: Team
    broadcast: Broadcast
    plan: Plan
    present: np.ndarray | None  # among the team's members. None means all
    honest: Reply
    rule_state: Any
    memory: Memory
    state: dict[str, Any]

    def __post_init__(self) -> None:
        self.senders = self.team.members.senders.at(self.present)

    @property
    def attackers(self) -> list[int] | range:
        present = self.present
        return range(len(self.team.members.places)) if present is None else present.tolist()

    def attacked(self) -> Reply:
        """What the attack wants to send, with each part that it has not given itself."""
        view, parameters = self.view(), self.broadcast.parameters
        rows = checks.rows(self.team.attack.gradients(view), view.poisons, parameters)
        half = self.team.members.half
        is_made_up = half.algorithm.parts and rows is not vars(view).get("own")
        derived = half.derived(self._sources(NO_DATA), rows) if is_made_up else {}
        parts = self._completed(view._trained | derived | view._claims)
        if LOSS in parts and not half.reports_loss:  # nobody has asked for it
            del parts[LOSS]
        return Reply(self.senders, rows, parts, numbers(view.diagnostics, ATTACK))

    def view(self) -> View:
        facts, members, planned = self.team.facts, self.team.members, self.plan.honest
        return View(
            parameters=self.broadcast.parameters.clone(),
            round=self.plan.round,
            poisons=len(self.senders),
            participants=facts.population.size if planned is None else len(planned),
            state=self.state.setdefault("attack", {}),
            target=None if facts.target is None else facts.target.clone(),
            shape=facts.task.data.shape,
            classes=facts.trainer.learner.classes,
            seed=facts.seed,
            _known={kind: self._knowledge(kind) for kind in self.team.knows},
            _attackers=Attackers(
                facts=facts,
                broadcast=self.broadcast,
                count=len(members.places),
                present=self.attackers,
                sizes=self.senders.sizes,
                data=self._own_data,
                bounds=members.poison_data,
                held=members.sizes if members.are_sources else None,
                weight=self._weight,
            ),
        )

    def _knowledge(self, kind: Knowledge) -> Any:
        oracle = self.team.oracle
        match kind:
            case Knowledge.OWN_DATA:
                return self._trained
            case Knowledge.HONEST_GRADIENTS:
                return self.honest
            case Knowledge.HONEST_DATA:
                return oracle
            case Knowledge.TRUE_MODEL:
                return oracle.true_model
        return Defence(oracle.rule, oracle.ridge, self._probe)

    def _sources(self, data: LocalData, tampering: Tampering = HONEST) -> Sources:
        members = self.team.members
        return members.half.sources(
            members.senders, data, self.present, self.memory, self.broadcast, tampering
        )

    def _trained(self, view: View) -> Reply:
        return self.team.members.train(self.team.attack, view, self.state, self._sources)

    def _completed(self, parts: dict[str, Tensor], *, for_rule: bool = False) -> dict[str, Tensor]:
        for name, part in self.team.facts.parts.items():
            if name not in parts and (part.is_reported or not for_rule):
                parameters, truth = self.broadcast.parameters, partial(self._true_value, name)
                if (value := part.from_attackers(parameters, len(self.senders), truth)) is not None:
                    parts[name] = value
        return parts

    def _true_value(self, name: str) -> Tensor | None:
        """What they would report of their unpoisoned data, if they hold any."""
        if not self.team.holds_data:
            return None
        return self._true_losses if name == LOSS else self._honest_parts[name]

    @cached_property
    def _true_losses(self) -> Tensor:
        return self.team.members.behaving(self.broadcast, self.present, self.memory)._losses()

    @cached_property
    def _honest_parts(self) -> Mapping[str, Tensor]:
        members = self.team.members
        return members.half.trained(
            members.behaving(self.broadcast, self.present, self.memory)
        ).parts

    def _own_data(self, most: int, generator: torch.Generator) -> Samples:
        samples, owners = self.team.members.samples, self.team.members.owners
        places = torch.randperm(len(samples), generator=generator)[:most].sort().values
        chosen = samples.take(places).read(self.plan.round).copy()
        chosen.owners = owners[places]
        return chosen

    @cached_property
    def _all_attackers(self) -> Senders:
        return self.team.members.roster.attackers.at(self.plan.attackers)

    def _weight(self, claimed: Tensor) -> float:
        if not self.team.oracle.rule._weighs_by_size:
            return len(self.senders) / (len(self.honest.senders) + len(self._all_attackers))
        other_groups = self._all_attackers.sizes.sum() - self.senders.sizes.sum()
        return float(claimed.sum() / (claimed.sum() + self.honest.sizes.sum() + other_groups))

    @cached_property
    def _context(self) -> Context:
        """Other groups' rows are missing from a probe, so f may fall by their number."""
        context = self.team.oracle.context(self.broadcast.parameters, self.plan.round)
        missing = max(0, len(self._all_attackers) - len(self.senders))
        return replace(context, stream="probe", faulty=missing)

    def _probe(self, view: View, rows: Gradients, stand_ins: Gradients | None) -> Aggregate | None:
        honest, oracle = self.honest, self.team.oracle
        if stand_ins is not None:
            count = min(len(stand_ins), len(honest.senders))
            stand_ins = stand_ins.select(slice(count)) if count < len(stand_ins) else stand_ins
            parts = {name: part[:count] for name, part in honest.parts.items()}
            honest = Reply(honest.senders.at(range(count)), stand_ins, parts)
        parts = self._completed(view._trained | view._claims, for_rule=True)
        poisons, states = Reply(self.senders, rows, parts), {UPDATE: deepcopy(self.rule_state)}
        declared = self.team.facts.parts
        return Inbox(honest, poisons, oracle.rule, declared, self._context, states).answer()
