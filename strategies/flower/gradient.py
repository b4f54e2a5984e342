"""The Flower Strategy that serves fedpoison's rules to clients that send gradients."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from logging import INFO

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedpoison.errors import ClientError
from fedpoison.gradients import Gradients, Outer, wire
from fedpoison.strategies.flower.blocks import Block, Reader, row_count
from fedpoison.strategies.flower.replies import Refusal, enough, sift
from fedpoison.strategies.server import Server
from fedpoison.support.records import Record

Exchange = Callable[[Iterable[Message]], Iterable[Message]]


@dataclass(frozen=True, kw_only=True)
class Terms:
    """Who takes part, what each may send, and what the attackers are shown."""

    honest: Sequence[int]  # node ids, in the order of their participants
    attacker: int | None
    shares: Callable[[int], Mapping[int, int]]  # the most rows from each node, in a round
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
        self._reader = Reader(server.parameters, terms.outputs, terms.fixed_features)
        self._attack_reader = Reader(server.parameters, terms.outputs, fixed=False)
        self._order = wire.Order(
            parameters=server.parameters,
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
        terms, before = self._terms, len(self.refused)
        shares, notes = terms.shares(server_round), {}
        blocks = self._sift(replies, terms.honest, self._reader, shares)
        honest, poisons, asked = self._reader.join(blocks), None, len(terms.honest)
        if terms.attacker is not None:
            arrived = _arrived({node: shares[node] for node in terms.honest}, blocks)
            answers = list(self._exchange([self._briefing(terms.attacker, honest, arrived)]))
            theirs = self._sift(answers, [terms.attacker], self._attack_reader, shares)
            poisons, blocks, asked = self._attack_reader.join(theirs), blocks | theirs, asked + 1
            if terms.simulated and theirs:
                notes = dict(answers[0].content.metric_records["diagnostics"])
        record: Record = {}
        if enough(len(blocks), asked, None, server_round):
            record = self._server.step(honest, poisons or None, server_round)
        metrics = MetricRecord({**notes, **{key: float(v) for key, v in record.items()}})
        if len(self.refused) > before:
            metrics["refused"] = len(self.refused) - before
        return wire.to_record(parameters=self._server.parameters), metrics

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
        shares: Mapping[int, int],
    ) -> dict[int, Block]:
        def parse(node: int, content: RecordDict) -> Block:
            return reader.parse(node, content, shares[node])

        replies = map(checked, replies) if self._terms.simulated else replies
        return sift(replies, asked, parse, self._order.round, self.refused)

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


def _arrived(shares: Mapping[int, int], blocks: Mapping[int, Block]) -> list[int] | None:
    """The places of the rows that came, among those that were due. None if all came."""
    counts = {node: row_count(block) for node, block in blocks.items()}
    if counts == shares:
        return None
    starts = dict(zip(shares, accumulate(shares.values(), initial=0), strict=False))
    return [starts[node] + row for node, count in counts.items() for row in range(count)]


def checked(reply: Message) -> Message:
    if reply.has_error():
        raise ClientError(reply.error.reason)
    return reply
