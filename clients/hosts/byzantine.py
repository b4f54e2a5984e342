"""The client that speaks for all attackers."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.hosts.facts import Oracle, PublicFacts
from fedpoison.clients.hosts.levels import Level
from fedpoison.clients.hosts.own_clients import OwnClients
from fedpoison.clients.hosts.turn import Seen, Turn
from fedpoison.clients.view import Knowledge
from fedpoison.settings.plugins import blamed
from fedpoison.training.reply import Reply


@dataclass(kw_only=True, eq=False)
class ByzantineClient:
    """`state` holds the attack's own, the attackers' momentum, and any data that must be kept."""

    attack: Attack | None
    level: Level
    own: OwnClients
    facts: PublicFacts
    oracle: Oracle
    seeded: Callable[[int], AbstractContextManager[object]]  # a user's generators, for a round
    state: dict[str, Any] = field(default_factory=dict)

    def reply(self, parameters: Tensor, round: int, seen: Seen) -> Reply | None:
        """None if no attacker takes part, or if the attack needs honest rows and there are none."""
        attendance = self.facts.attendance
        _, present = attendance.sources(round)
        if present is not None and not len(present):
            return None
        if self.attack is None or attendance.attack_number(round) is None:
            return self.own.behave(self.state, parameters, round, present)
        if Knowledge.HONEST_GRADIENTS in self.attack.knows and not seen.honest:
            return None
        turn = Turn(
            attack=self.attack,
            own=self.own,
            facts=self.facts,
            oracle=self.oracle,
            state=self.state,
            parameters=parameters,
            round=round,
            present=present,
            seen=seen,
        )
        with self.seeded(round), blamed(self.attack, f"in round {round}"):
            return self.level.send(turn)
