"""The attackers' turn in a round, and the part of it that their attack is shown."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.clients import checks
from fedpoison.clients.attack import Attack
from fedpoison.clients.facts import Oracle, PublicFacts
from fedpoison.clients.own_clients import OwnClients
from fedpoison.clients.view import Attackers, Defence, Knowledge, View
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
        return range(self.own.count) if self.present is None else self.present.tolist()

    @property
    def true_sizes(self) -> Tensor:
        shape = (len(self.attackers),)
        return self.parameters.new_full(shape, self.own.size, dtype=torch.float64)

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
            classes=facts.data.classes,
            _seed=facts.seed,
            _known={kind: self._told(kind) for kind in self.attack.knows},
            _honest_ids=None if self.seen.everyone else self._honest_ids,
            _attackers=Attackers(
                count=self.own.count,
                present=present,
                trainer=self.own.trainer,
                sizes=self.true_sizes,
            ),
        )

    def _told(self, kind: Knowledge) -> Any:
        oracle = self.oracle
        match kind:
            case Knowledge.OWN_DATA:
                return self._own_rows
            case Knowledge.HONEST_GRADIENTS:
                return self.seen.honest
            case Knowledge.HONEST_DATA:
                return partial(oracle.honest_at, round=self.round)
            case Knowledge.TRUE_MODEL:
                return oracle.true_model
        state, context = self.seen.rule_state, cache(self._context)
        return Defence(rule=oracle.rule, ridge=oracle.ridge, state=state, context=context)

    def _own_rows(self, view: View) -> Gradients:
        trained = self.own.train(self.attack, self.state, self.parameters, self.present, view)
        assert view._attackers is not None
        view._attackers.buffers = trained.buffers
        return trained.rows

    def _context(self) -> Context:
        sizes = self.oracle.honest_sizes(None if self.seen.everyone else self.round)
        arrived = None if self.seen.everyone else self.seen.arrived
        context = self.oracle.context(self.parameters, self.round)
        return context.with_senders(None, sizes if arrived is None else sizes[arrived])

    def _honest_ids(self) -> np.ndarray:
        ids = self.facts.attendance.honest_ids(self.round)
        return ids if self.seen.arrived is None else ids[self.seen.arrived]
