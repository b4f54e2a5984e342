"""The client that speaks for all attackers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from fedpoison.clients.hosts.group import Members
from fedpoison.clients.hosts.levels import Level
from fedpoison.clients.hosts.turn import Team, Turn
from fedpoison.clients.view import Knowledge
from fedpoison.gradients import Stacked
from fedpoison.population.plan import Plan, Senders, within
from fedpoison.settings.plugins import blamed
from fedpoison.support.records import ATTACK, GROUP_WITHHELD, WITHHELD
from fedpoison.training.memory import Memory
from fedpoison.training.reply import SIZE, Broadcast, Reply, joined


@dataclass(kw_only=True, eq=False)
class ByzantineClient:
    """Each of the `teams` attacks by itself. Outside the attack rounds, `everyone` behaves."""

    everyone: Members
    teams: Sequence[Team]
    level: Level
    memory: Memory = field(default_factory=Memory)

    def reply(
        self, broadcast: Broadcast, plan: Plan, honest: Reply, rule_state: Any = None
    ) -> Reply | None:
        """None if no attacker takes part, or if the attack needs honest rows and there are none."""
        if plan.attackers is not None and not len(plan.attackers):
            return None
        if not plan.attacking:
            sources = self.everyone.behaving(broadcast, plan.attackers, self.memory)
            return self.everyone.half.reply(sources)
        replies = {}
        for index, team in enumerate(self.teams):
            present = within(plan.attackers, team.members.places)
            is_absent = present is not None and not len(present)
            if is_absent or (Knowledge.HONEST_GRADIENTS in team.attack.knows and not honest.rows):
                continue
            state = self.memory.attacks.setdefault(index, {})
            turn = Turn(team, broadcast, plan, present, honest, rule_state, self.memory, state)
            with team.seeded(plan.round), blamed(team.attack, f"in round {plan.round}"):
                replies[index] = self.level.send(turn)
        if len(self.teams) == 1 or not replies:
            return replies.get(0)
        return _together(replies, self.everyone.senders)


def _together(replies: dict[int, Reply], everyone: Senders) -> Reply:
    """A diagnostic bears its group's number. The attack is withheld only if all withhold it."""
    each = list(replies.values())
    numbers = np.concatenate([reply.senders.numbers for reply in each])
    parts = joined([reply.parts for reply in each], [len(reply.rows) for reply in each])
    parts[SIZE] = torch.cat([reply.sizes for reply in each])
    diagnostics = {
        f"{ATTACK}group{index + 1}.{name.removeprefix(ATTACK)}": value
        for index, reply in replies.items()
        for name, value in reply.diagnostics.items()
    }
    if any(withheld := [ATTACK + WITHHELD in reply.diagnostics for reply in each]):
        diagnostics[ATTACK + WITHHELD if all(withheld) else GROUP_WITHHELD] = 1.0
    senders = everyone.at(np.searchsorted(everyone.numbers, numbers))
    return Reply(senders, Stacked([reply.rows for reply in each]), parts, diagnostics)
