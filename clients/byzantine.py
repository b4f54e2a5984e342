"""The client that speaks for all attackers."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.facts import Oracle, PublicFacts
from fedpoison.clients.levels import Level
from fedpoison.clients.own_clients import OwnClients
from fedpoison.clients.turn import Seen, Turn
from fedpoison.clients.view import Knowledge
from fedpoison.settings.plugins import blamed
from fedpoison.training.reply import Reply


@dataclass(kw_only=True, eq=False)
class ByzantineClient:
    """`state` holds the attack's own, the attackers' momentum, and any data that must be kept."""

    attack: Attack
    level: Level
    own: OwnClients
    facts: PublicFacts
    oracle: Oracle
    state: dict[str, Any] = field(default_factory=dict)

    def reply(self, parameters: Tensor, round: int, seen: Seen) -> Reply | None:
        """None if no attacker takes part, or if the attack needs honest rows and there are none."""
        _, present = self.facts.attendance.sources(round)
        blind = Knowledge.HONEST_GRADIENTS in self.attack.knows and not seen.honest
        if blind or (present is not None and not len(present)):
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
        with blamed(self.attack, f"in round {round}"):
            return self.level.send(turn)
