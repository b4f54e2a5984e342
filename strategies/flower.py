"""The Flower Strategy that serves fedpoison's rules to clients that send gradients."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from logging import INFO

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedpoison.errors import ClientError
from fedpoison.gradients import Features, Gradients, wire
from fedpoison.strategies.server import Server

Exchange = Callable[[Iterable[Message]], Iterable[Message]]


class GradientStrategy(Strategy):
    """Collects a block of rows from each honest node, then the attackers', and steps `server`.

    `honest` lists node ids in the order of their participants. The attackers answer in a second
    exchange, so that an omniscient attack can be shown the honest rows.
    """

    def __init__(
        self,
        server: Server,
        exchange: Exchange,
        *,
        run: int,
        honest: Sequence[int],
        attacker: int | None,
        shows_honest: bool,
        shows_defence: bool,
        fixed_features: bool,
    ) -> None:
        self._server, self._exchange = server, exchange
        self._honest, self._attacker = honest, attacker
        self._shows_honest, self._shows_defence = shows_honest, shows_defence
        self._fixed_features = fixed_features
        self._features: Features | None = None
        self._order = wire.Order(
            parameters=server.parameters, run=run, round=0, cohorts=len(honest)
        )

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._server.parameters.copy_(wire.to_tensor(arrays["parameters"]))
        self._order = replace(self._order, round=server_round, with_features=not self._features)
        return [Message(self._order.write(), node, "train") for node in self._honest]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        by_node = {reply.metadata.src_node_id: checked(reply) for reply in replies}
        gradients = self._read([by_node[node] for node in self._honest], self._features)
        if self._fixed_features:
            self._features = wire.features_of(gradients)

        poisons, diagnostics = None, {}
        if self._attacker is not None:
            reply = self._ask_attacker(self._attacker, gradients)
            if "gradients" in reply.content:
                poisons = self._read([reply])
                diagnostics = dict(reply.content.metric_records["diagnostics"])
        record = self._server.step(gradients, poisons, server_round)
        metrics = MetricRecord({**diagnostics, **{key: float(v) for key, v in record.items()}})
        return wire.to_record(parameters=self._server.parameters), metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """None: the server evaluates, since a client's word cannot be trusted."""
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        return None

    def summary(self) -> None:
        log(INFO, "\t└──> Gradients from %d honest nodes", len(self._honest))

    def _ask_attacker(self, node: int, honest: Gradients) -> Message:
        content = self._order.write()
        if self._shows_honest:
            content["honest"] = wire.pack(honest)
        if self._shows_defence:
            content["defence"] = wire.pack_tree(self._server.rule_state)
        (reply,) = self._exchange([Message(content, node, "train.attack")])
        return checked(reply)

    def _read(self, replies: list[Message], features: Features | None = None) -> Gradients:
        records = [reply.content.array_records["gradients"] for reply in replies]
        return wire.unpack(records, self._server.parameters.device, features)


def checked(reply: Message) -> Message:
    if reply.has_error():
        raise ClientError(reply.error.reason)
    return reply
