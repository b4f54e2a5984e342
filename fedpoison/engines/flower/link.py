"""A run's server, joined to its clients by Flower's messages."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from flwr.app import ConfigRecord, Message, RecordDict

from fedpoison.algorithms.parts import Number
from fedpoison.clients import Knowledge
from fedpoison.engines.flower.blocks import Block, Reader, row_count
from fedpoison.errors import ClientError
from fedpoison.gradients import Outer
from fedpoison.models import LinearModel
from fedpoison.population.plan import Plan, within
from fedpoison.rounds.federation import Federation
from fedpoison.rounds.round import Turnout
from fedpoison.strategies.flower import wire
from fedpoison.strategies.flower.quorum import enough
from fedpoison.strategies.flower.replies import Refusal, answers, sift
from fedpoison.training.memory import States, dealt, merged
from fedpoison.training.reply import SIZE, Broadcast, Reply

Exchange = Callable[[Iterable[Message]], Iterable[Message]]


class FlowerLink:
    """`nodes` host the honest cohorts in order, and the last of them the attackers, if any.

    The attackers answer in a second exchange, so that they can be shown the honest rows. Clients
    that are `simulated` are the user's own, so their errors and their diagnostics count.
    """

    stays_on_device = False

    def __init__(
        self,
        exchange: Exchange,
        nodes: Sequence[int],
        federation: Federation,
        run: int = 0,
        *,
        simulated: bool,
        factored: bool,
    ) -> None:
        task, population = federation.setup.task, federation.population
        self._exchange, self._roster, self._simulated = exchange, federation.roster, simulated
        self._knows = federation.setup.threat.knows
        self._attacker = nodes[-1] if population.poisons else None
        reserved = 1 if simulated or population.poisons else 0
        honest = nodes[: min(len(nodes) - reserved, population.size)]
        self._cohorts = {node: population.cohort(i, len(honest)) for i, node in enumerate(honest)}
        model, outputs = task.model, None
        if factored and isinstance(model, LinearModel):
            outputs = model.score_count(task.data)
        self._order = wire.Order(run, len(honest), factored=bool(outputs))

        parameters = federation.server.parameters
        parts = {name: part.like(parameters) for name, part in federation.parts.items()}
        self._reported = [name for name, part in federation.parts.items() if part.is_reported]
        self._reader = Reader(parameters, outputs, federation.setup.repeats_its_data, parts)
        claims = {SIZE: Number().like(parameters)}
        self._attack_reader = Reader(parameters, outputs, False, parts | claims)
        self.refused: list[Refusal] = []
        self.delivered: Iterable[Message] | None = None  # by a driver that sends the orders itself
        self.turnout, self._valid, self._all_came = Turnout(), 0, True  # of the latest round

    def orders(self, broadcast: Broadcast) -> list[Message]:
        """For the honest nodes. Features that never change are asked for once."""
        orders = {
            n: self._order._replace(with_features=n not in self._reader.columns)
            for n in self._cohorts
        }
        return [
            Message(wire.write_order(order, broadcast), n, "train") for n, order in orders.items()
        ]

    def train(self, broadcast: Broadcast, plan: Plan) -> Reply:
        """The honest nodes' rows, as far as they may be used."""
        replies, due = self.delivered, {}
        replies = self._exchange(self.orders(broadcast)) if replies is None else replies
        for node, cohort in self._cohorts.items():
            places = within(plan.honest, cohort)
            due[node] = cohort.start + (np.arange(len(cohort)) if places is None else places)
        self.turnout, self._valid = Turnout(), 0
        blocks = self._sift(replies, {n: len(due[n]) for n in due}, self._reader, plan.round)
        came = [due[node][: row_count(block)] for node, block in blocks.items()]
        senders = self._roster.honest.at(np.concatenate(came or [np.empty(0, np.int64)]))
        self._all_came = len(senders) == sum(map(len, due.values()))
        return Reply(senders, self._reader.join(blocks), self._reader.parts(blocks))

    def attack(
        self, broadcast: Broadcast, plan: Plan, honest: Reply, rule_state: Any
    ) -> Reply | None:
        reply = (
            self._attacked(broadcast, plan, honest, rule_state)
            if self._attacker is not None
            else None
        )
        asked = len(self._cohorts) + (self._attacker is not None)
        self.turnout = self.turnout._replace(enough=enough(self._valid, asked, None, plan.round))
        return reply

    def state(self) -> dict[str, States]:
        return merged([self._state_of(node) for node in self._nodes])

    def restore(self, sources: States, attacks: States) -> None:
        each = dealt(sources, [*self._cohorts.values()], self._roster.population.attackers)
        for node, hosted in zip(self._nodes, each, strict=False):
            state = {"sources": hosted, "attacks": attacks if node == self._attacker else {}}
            self._ask(node, "query.restore", {}, state=wire.pack_tree(state))

    def attacks_state(self, part: str) -> dict[int, Any]:
        tells = self._attacker is not None and self._simulated
        return self._state_of(self._nodes[-1], part=part) if tells else {}

    @property
    def _nodes(self) -> list[int]:
        return [*self._cohorts] if self._attacker is None else [*self._cohorts, self._attacker]

    def _attacked(
        self, broadcast: Broadcast, plan: Plan, honest: Reply, rule_state: Any
    ) -> Reply | None:
        node, due = self._nodes[-1], self._roster.attackers.at(plan.attackers)
        content = self._briefing(broadcast, honest, rule_state)
        replies = list(self._exchange([Message(content, node, "train.attack")]))
        blocks = self._sift(replies, {node: len(due)}, self._attack_reader, plan.round)
        if not (rows := self._attack_reader.join(blocks)):
            return None
        parts, senders, notes = self._attack_reader.parts(blocks), due.at(range(len(rows))), {}
        if SIZE in parts:
            parts[SIZE] = parts[SIZE].nan_to_num(0).clamp(min=0)
        if self._simulated:
            told: Any = replies[0].content.metric_records
            senders = due.at(np.searchsorted(due.numbers, told["senders"]["numbers"]))
            notes = dict(told["diagnostics"])
        return Reply(senders, rows, parts, notes)

    def _briefing(self, broadcast: Broadcast, honest: Reply, rule_state: Any) -> RecordDict:
        """No more than the attackers are to know."""
        content, shown = wire.write_order(self._order, broadcast), {}
        if Knowledge.DEFENCE in self._knows:
            content["defence"] = wire.pack_tree(rule_state)
            shown = {name: part for name, part in honest.parts.items() if name in self._reported}
        if Knowledge.HONEST_GRADIENTS in self._knows:
            # A simulated attacker can make the features that never change.
            fixed = self._reader.fixed and self._all_came and isinstance(honest.rows, Outer)
            with_features = not (self._simulated and fixed)
            content["honest"] = wire.pack(honest.rows, factored=True, with_features=with_features)
            shown = dict(honest.parts)
        arrived = {} if self._all_came else {"arrived": torch.from_numpy(honest.senders.numbers)}
        content["senders"] = wire.to_record(**arrived, **wire.named_as_parts(shown))
        return content

    def _sift(
        self, replies: Iterable[Message], shares: Mapping[int, int], reader: Reader, round: int
    ) -> dict[int, Block]:
        """`shares` are the most rows that each node may send."""

        def parse(node: int, content: RecordDict) -> Block:
            return reader.parse(node, content, shares[node])

        replies, before = map(_checked, replies) if self._simulated else replies, len(self.refused)
        sifted = sift(answers(replies), shares, parse, round, self.refused)
        self._valid += len(sifted.valid)
        self.turnout = Turnout(
            faulty=self.turnout.faulty + sum(shares[node] for node in sifted.faulty),
            refused=self.turnout.refused + len(self.refused) - before,
        )
        return sifted.valid

    def _state_of(self, node: int, **asked: str) -> Any:
        record = self._ask(node, "query.state", asked).content.array_records["state"]
        return wire.unpack_tree(record, self._roster.device)

    def _ask(self, node: int, kind: str, config: Mapping[str, str], **records: Any) -> Message:
        content = RecordDict(
            {"config": ConfigRecord({"run": self._order.run, **config}), **records}
        )
        return _checked(*self._exchange([Message(content, node, kind)]))


def _checked(reply: Message) -> Message:
    """Raise a simulated client's error."""
    if reply.has_error():
        raise ClientError(reply.error.reason)
    return reply
