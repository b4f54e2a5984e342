"""One round. A run, the oracle, a dry run and the Flower strategy all play it from here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from fedpoison.algorithms.server import Server
from fedpoison.clients.hosts.byzantine import ByzantineClient
from fedpoison.clients.hosts.honest import HonestClient
from fedpoison.population.plan import Plan, Population
from fedpoison.rounds.recorders import Recorder
from fedpoison.support.records import Record
from fedpoison.training.memory import Memory, States, dealt, merged
from fedpoison.training.reply import UPDATE, Broadcast, Reply


class Turnout(NamedTuple):
    """How many answered a round as they should."""

    enough: bool = True  # for a step
    faulty: int = 0  # rows that were left out as malformed
    refused: int = 0  # replies that were left out, or never came


class Link(Protocol):
    """An engine's whole part: it joins one run's server to its clients."""

    stays_on_device: bool  # whether rows reach the server without being read
    turnout: Turnout  # of the latest round

    def train(self, broadcast: Broadcast, plan: Plan) -> Reply: ...

    def attack(
        self, broadcast: Broadcast, plan: Plan, honest: Reply, rule_state: Any
    ) -> Reply | None: ...

    def state(self) -> dict[str, States]:
        """What all the clients keep from round to round, as one `Memory` would give it."""

    def restore(self, sources: States, attacks: States) -> None: ...

    def attacks_state(self, part: str) -> dict[int, Any]:
        """By group of attackers: its latest "data", or its "attack"'s own state, if it has any."""


Step = Callable[[Plan, Reply, Reply | None], Record]


@dataclass(frozen=True)
class Rounds:
    """Plays the rounds of one run."""

    population: Population
    server: Server
    link: Link
    recorders: Sequence[Recorder] = ()

    def play(self, round: int, step: Step | None = None) -> Record:
        """Gives the round's numbers. A GPU has a `step` of its own, around the usual one."""
        plan = self.population.plan(round)
        broadcast = self.server.broadcast(plan)
        honest = self.link.train(broadcast, plan)
        poisons = self.link.attack(broadcast, plan, honest, self.server.rule_states.get(UPDATE))
        record = dict(poisons.diagnostics) if poisons else {}
        if self.link.turnout.enough:
            record |= (step or self.step)(plan, honest, poisons)
        if self.link.turnout.refused:
            record["refused"] = self.link.turnout.refused
        return record

    def step(self, plan: Plan, honest: Reply, poisons: Reply | None) -> Record:
        """The server's half of the round, and what is noted of it."""
        with self.server.seeded(plan.round):
            outcome = self.server.aggregate(plan.round, honest, poisons, self.link.turnout.faulty)
            record = dict(self.server.apply(plan.round, outcome))
            for recorder in self.recorders:
                record |= recorder.note(plan, outcome)
        return record


@dataclass(eq=False)
class LocalLink:
    """Hands messages over by plain calls, so that tensors stay on their device."""

    honest: HonestClient
    byzantine: ByzantineClient | None = None
    turnout: Turnout = field(default_factory=Turnout)
    stays_on_device = True

    def train(self, broadcast: Broadcast, plan: Plan) -> Reply:
        return self.honest.reply(broadcast, plan)

    def attack(
        self, broadcast: Broadcast, plan: Plan, honest: Reply, rule_state: Any
    ) -> Reply | None:
        return self.byzantine.reply(broadcast, plan, honest, rule_state) if self.byzantine else None

    def state(self) -> dict[str, States]:
        attackers = [self.byzantine.memory.state()] if self.byzantine else []
        return merged([self.honest.memory.state(), *attackers])

    def restore(self, sources: States, attacks: States) -> None:
        attackers = self.byzantine.everyone.senders.numbers if self.byzantine else ()
        honest, theirs = dealt(sources, [self.honest.cohort], attackers)
        self.honest.memory = Memory(honest)
        if self.byzantine:
            self.byzantine.memory = Memory(theirs, attacks)

    def attacks_state(self, part: str) -> dict[int, Any]:
        return self.byzantine.memory.of_attacks(part) if self.byzantine else {}
