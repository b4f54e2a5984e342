"""The Flower Strategy that serves fedpoison's rules to clients that send gradients."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from logging import INFO
from typing import Any

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from torch import Tensor

from fedpoison.algorithms.server import Server
from fedpoison.engines.flower.blocks import Block, Reader, row_count
from fedpoison.errors import ClientError
from fedpoison.gradients import Gradients, Outer
from fedpoison.strategies.flower import wire
from fedpoison.strategies.flower.quorum import enough
from fedpoison.strategies.flower.replies import Refusal, answers, sift
from fedpoison.support.records import Record
from fedpoison.training.reply import Reply

Exchange = Callable[[Iterable[Message]], Iterable[Message]]


@dataclass(frozen=True, kw_only=True)
class Terms:
    """Who takes part, what each may send, and what the attackers are shown."""

    honest: Sequence[int]  # node ids, in the order of their participants
    attacker: int | None
    shares: Callable[[int], Mapping[int, int]]  # the most rows from each node, in a round
    sizes: Callable[[int], Tensor] | None = None  # of the honest rows that are due in a round
    honest_ids: Callable[[int], Tensor] | None = None  # of those rows too
    attackers_ids: Callable[[int], Tensor] | None = None
    outputs: int | None = None  # of a linear model whose gradients may come as their factors
    fixed_features: bool = False
    shows_honest: bool = False
    shows_defence: bool = False
    simulated: bool = False  # the clients are the user's own, so their errors and notes count


class GradientStrategy(Strategy):
    """Collects a block of rows from each honest node, then the attackers', and steps `server`.

    The attackers answer in a second exchange, so that they can be shown the honest rows.
    """

    def __init__(self, server: Server, exchange: Exchange, terms: Terms, run: int = 0) -> None:
        self.refused: list[Refusal] = []
        self._server, self._exchange, self._terms = server, exchange, terms
        buffers = {} if server.buffers is None else {"buffers": (len(server.buffers),)}
        self._reader = Reader(server.parameters, terms.outputs, terms.fixed_features, buffers)
        self._attack_reader = Reader(
            server.parameters, terms.outputs, False, {"sizes": (), **buffers}
        )
        self._shares: Mapping[int, int] = {}  # these three are of the round at hand
        self._blocks: dict[int, Block] = {}
        self._refused_before = 0
        self._order = wire.Order(
            parameters=server.parameters,
            buffers=server.buffers,
            run=run,
            round=0,
            cohorts=len(terms.honest),
            factored=bool(terms.outputs),
        )

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._server.parameters.copy_(wire.to_tensor(arrays["parameters"]))
        order, known = replace(self._order, round=server_round), self._reader.columns
        self._order = order
        return [
            Message(replace(order, with_features=node not in known).write(), node, "train")
            for node in self._terms.honest
        ]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        """A whole round, for a driver that is not fedpoison's loop."""
        honest = self.honest_reply(replies)
        poisons = self.attackers_reply(honest)
        quorum, record = self.roll_call()
        if quorum:
            record = {**self._server.step(honest, poisons, server_round), **record}
        metrics = MetricRecord({key: float(value) for key, value in record.items()})
        return wire.to_record(parameters=self._server.parameters), metrics

    def honest_reply(self, replies: Iterable[Message]) -> Reply:
        self._refused_before, self._shares = (
            len(self.refused),
            self._terms.shares(self._order.round),
        )
        self._server.faulty = 0
        self._blocks = self._sift(replies, self._terms.honest, self._reader)
        arrived = self._arrived()
        return Reply(
            self._reader.join(self._blocks),
            sizes=self._due(self._terms.sizes, arrived),
            buffers=self._reader.column(self._blocks, "buffers"),
            ids=self._due(self._terms.honest_ids, arrived),
        )

    def attackers_reply(self, honest: Reply) -> Reply | None:
        if (node := self._terms.attacker) is None:
            return None
        replies = list(self._exchange([self._briefing(node, honest.rows, self._arrived())]))
        theirs = self._sift(replies, [node], self._attack_reader)
        self._blocks |= theirs
        if not (rows := self._attack_reader.join(theirs)):
            return None
        told: Any = (
            replies[0].content.metric_records["diagnostics"] if self._terms.simulated else {}
        )
        sizes, buffers = (self._attack_reader.column(theirs, key) for key in ("sizes", "buffers"))
        sizes = torch.zeros_like(rows.equal_weights()) if sizes is None else sizes
        ids = self._due(self._terms.attackers_ids, list(range(len(rows))))
        return Reply(rows, dict(told), sizes.nan_to_num(0).clamp(min=0), buffers, ids)

    def roll_call(self) -> tuple[bool, Record]:
        """Whether enough nodes have answered for a step, and how many replies were refused."""
        asked = len(self._terms.honest) + (self._terms.attacker is not None)
        refused = len(self.refused) - self._refused_before
        quorum = enough(len(self._blocks), asked, None, self._order.round)
        return quorum, {"refused": refused} if refused else {}

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """None: the server evaluates, since a client's word cannot be trusted."""
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        return None

    def summary(self) -> None:
        log(INFO, "\t└──> Gradients from %d honest nodes", len(self._terms.honest))

    def _sift(
        self,
        replies: Iterable[Message],
        asked: Sequence[int],
        reader: Reader,
    ) -> dict[int, Block]:
        def parse(node: int, content: RecordDict) -> Block:
            return reader.parse(node, content, self._shares[node])

        replies = map(checked, replies) if self._terms.simulated else replies
        sifted = sift(answers(replies), asked, parse, self._order.round, self.refused)
        self._server.faulty += sum(self._shares[node] for node in sifted.faulty)
        return sifted.valid

    def _due(self, of: Callable[[int], Tensor] | None, arrived: list[int] | None) -> Tensor | None:
        """What the terms say of this round's rows, for those that came."""
        every = None if of is None else of(self._order.round)
        return every if every is None or arrived is None else every[arrived]

    def _arrived(self) -> list[int] | None:
        """The places of the honest rows that came, among those that were due. None if all came."""
        due = {node: self._shares[node] for node in self._terms.honest}
        counts = {node: row_count(block) for node, block in self._blocks.items()}
        if counts == due:
            return None
        starts = dict(zip(due, accumulate(due.values(), initial=0), strict=False))
        return [starts[node] + row for node, count in counts.items() for row in range(count)]

    def _briefing(self, node: int, honest: Gradients, arrived: list[int] | None) -> Message:
        terms, content, whole = self._terms, self._order.write(), arrived is None
        if terms.shows_honest:
            # A simulated attacker can make the features that never change.
            known = terms.simulated and terms.fixed_features and whole and isinstance(honest, Outer)
            content["honest"] = wire.pack(honest, factored=True, with_features=not known)
            if arrived is not None:
                content["arrived"] = ConfigRecord({"places": arrived})
        if terms.shows_defence:
            content["defence"] = wire.pack_tree(self._server.rule_state)
        return Message(content, node, "train.attack")


def checked(reply: Message) -> Message:
    """Raise a simulated client's error."""
    if reply.has_error():
        raise ClientError(reply.error.reason)
    return reply
