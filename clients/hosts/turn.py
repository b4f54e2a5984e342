"""The attackers' turn in a round, and the part of it that their attack is shown."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.hosts.facts import Oracle, PublicFacts
from fedpoison.clients.hosts.own_clients import OwnClients
from fedpoison.clients.tools import checks
from fedpoison.clients.view import Attackers, Defence, Knowledge, View
from fedpoison.data import Samples
from fedpoison.gradients import Gradients
from fedpoison.strategies import Context
from fedpoison.support.records import ATTACK, numbers
from fedpoison.training.reply import Reply


@dataclass(frozen=True, kw_only=True)
class Seen:
    """What a round has produced before the attackers answer."""

    honest: Gradients | None
    rule_state: Any = None
    arrived: np.ndarray | None = None  # if some rows are missing, the places of the others
    everyone: bool = False  # whether `honest` is of all participants, and not of this round's


@dataclass(kw_only=True, slots=True)
class Turn:
    """All that the attackers have in one round. `view` gives the attack its part."""

    attack: Attack
    own: OwnClients
    facts: PublicFacts
    oracle: Oracle
    state: dict[str, Any]
    parameters: Tensor
    round: int
    present: np.ndarray | None  # None means all the attackers
    seen: Seen

    @property
    def attackers(self) -> list[int] | range:
        return range(len(self.own.sizes)) if self.present is None else self.present.tolist()

    @property
    def true_sizes(self) -> Tensor:
        return self.own.true_sizes(self.present)

    def attacked(self) -> Reply:
        """What the attack wants to send."""
        view = self.view()
        rows = checks.rows(self.attack.gradients(view), view.poisons, self.parameters)
        assert view._attackers is not None
        diagnostics = numbers(view.diagnostics, ATTACK)
        return Reply(rows, diagnostics, view._attackers.sizes, view._attackers.buffers)

    def view(self) -> View:
        facts, present = self.facts, self.attackers
        return View(
            parameters=self.parameters.clone(),
            round=self.round,
            poisons=len(present),
            participants=facts.attendance.honest_count(self.round),
            state=self.state.setdefault("attack", {}),
            diagnostics={},
            target=None if facts.target is None else facts.target.clone(),
            shape=facts.data.shape,
            classes=self.own.trainer.learner.classes,
            _seed=facts.seed,
            _known={kind: self._told(kind) for kind in self.attack.knows},
            _honest_ids=self._honest_ids,
            _attackers=Attackers(
                count=len(self.own.sizes),
                present=present,
                trainer=self.own.trainer,
                sizes=self.true_sizes,
                data=self._own_data,
                bounds=self.own.poison_data,
                held=self.own.sizes if self.own.are_sources else None,
            ),
            _facts=facts,
        )

    def _told(self, kind: Knowledge) -> Any:
        oracle = self.oracle
        match kind:
            case Knowledge.OWN_DATA:
                return self._own_rows
            case Knowledge.HONEST_GRADIENTS:
                return self.seen.honest
            case Knowledge.HONEST_DATA:
                return oracle
            case Knowledge.TRUE_MODEL:
                return oracle.true_model
        state, context = self.seen.rule_state, cache(self._context)
        return Defence(rule=oracle.rule, ridge=oracle.ridge, state=state, context=context)

    def _own_rows(self, view: View) -> Gradients:
        trained = self.own.train(self.attack, self.state, self.parameters, self.present, view)
        assert view._attackers is not None
        view._attackers.buffers = trained.buffers
        return trained.rows

    def _own_data(self, most: int, generator: torch.Generator) -> Samples:
        samples, owners = self.own.samples, self.own.owners
        places = torch.randperm(len(samples), generator=generator)[:most].sort().values
        chosen = samples.take(places).read(self.round).copy()
        chosen.owners = owners[places]
        return chosen

    def _context(self) -> Context:
        oracle, round = self.oracle, None if self.seen.everyone else self.round
        context = oracle.context(self.parameters, self.round)
        context = context.with_senders(oracle.honest_aliases(round), oracle.honest_sizes(round))
        if round and self.seen.arrived is not None:
            context = context.selecting(torch.from_numpy(self.seen.arrived))
        theirs = oracle.attackers_aliases(None if self.present is None else self.round)
        assert context.ids is not None
        return context.with_senders(torch.cat([context.ids, theirs]), context.sizes)

    def _honest_ids(self) -> np.ndarray:
        attendance = self.facts.attendance
        if self.seen.everyone:
            honest = attendance.honest
            return np.arange(attendance.participants) if honest is None else honest
        ids = attendance.honest_ids(self.round)
        return ids if self.seen.arrived is None else ids[self.seen.arrived]
