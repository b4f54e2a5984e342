"""A run's server as a Flower Strategy, for a driver that is not fedpoison's loop."""

from collections.abc import Iterable, Sequence
from logging import INFO

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedpoison.engines.flower.link import Exchange, FlowerLink
from fedpoison.rounds.federation import Federation
from fedpoison.strategies.flower import wire
from fedpoison.support.records import read


class GradientStrategy(Strategy):
    """The driver carries the honest nodes' messages, and `exchange` those of the attackers."""

    def __init__(self, federation: Federation, exchange: Exchange, nodes: Sequence[int]) -> None:
        self._link = FlowerLink(exchange, nodes, federation, simulated=False, factored=True)
        self.refused = self._link.refused
        self._rounds = federation.rounds(self._link)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        server = self._rounds.server
        server.parameters.copy_(wire.to_tensors(arrays, server.parameters.device)["parameters"])
        return self._link.orders(server.broadcast(self._rounds.population.plan(server_round)))

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        server, self._link.delivered = self._rounds.server, replies
        record = read(self._rounds.play(server_round))
        if "aggregate_norm" in record:
            server.norms.append(record["aggregate_norm"])
        return wire.to_record(parameters=server.parameters), MetricRecord({**record})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """None: the server evaluates, since a client's word cannot be trusted."""
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        return None

    def summary(self) -> None:
        log(INFO, "\t└──> Rows from %d participants", self._rounds.population.total)
