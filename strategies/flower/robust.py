"""The strategy for ordinary Flower apps on the Message API, whose clients return weights."""

from collections.abc import Collection, Iterable
from functools import partial
from logging import INFO
from typing import Any, NoReturn

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Strategy
from flwr.serverapp.strategy.strategy_utils import sample_nodes
from torch import nn

from fedpoison.errors import ConfigError
from fedpoison.strategies.flower.aggregation import RobustAggregation, Sizes
from fedpoison.strategies.flower.evaluator import Evaluate
from fedpoison.strategies.flower.replies import answers, attributed
from fedpoison.strategies.flower.server_optimizer import ServerSettings
from fedpoison.strategies.rule import Rule


class RobustStrategy(RobustAggregation, Strategy):
    """In place of FedAvg: `rule` aggregates the clients' differences from the global model.

    Every valid reply counts once, whatever its example count. Buffers and the clients' metrics take
    their median. BatchNorm's are known by their names: for others give the `module`, or list them
    as `buffers`. `refused` lists the replies that were left out, and why. The model stays unless
    `min_replies` are valid, by default more than half of those asked.
    A rule that needs each node's count of data gets it from `sizes`: by node id, or "claimed"
    to trust the replies. One that tries models gets `evaluate`, a function from an ArrayRecord to
    its (loss, outputs) on the server's data. A participant's id is its node's, and `rejected` lists
    each (round, node) that the rule excluded. `weights[round][node]` is a node's part in the
    aggregate. `optimizer` and `ridge` are as an experiment's, and a schedule needs the `rounds`. By
    default the model moves by the aggregate. Other keywords are FedAvg's, for sampling and for the
    records' keys.

    Examples:
        >>> strategy = RobustStrategy("nnm+cwtm(f=20%)", optimizer={"lr": 0.5}, fraction_train=0.5)
    """

    _fraction, _fewest = "fraction_train", "min_train_nodes"

    def __init__(
        self,
        rule: Rule | str,
        *,
        optimizer: Any = None,
        ridge: float = 0.0,
        rounds: int | None = None,
        min_replies: int | None = None,
        seed: int = 0,
        sizes: Sizes | None = None,
        evaluate: Evaluate | None = None,
        module: nn.Module | None = None,
        buffers: Collection[str | int] | None = None,
        **sampling: Any,
    ) -> None:
        stepping = ServerSettings(optimizer=optimizer, ridge=ridge, rounds=rounds)
        super().__init__(
            rule, min_replies, seed, sizes, evaluate, module, buffers, stepping, sampling
        )
        self._sampler = FedAvg(**sampling)
        self._size_key = self._sampler.weighted_by_key
        self._sent: list[Message] = []

    def summary(self) -> None:
        log(INFO, "\t└──> Rule: %r", self.rule)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._begin(server_round, arrays)
        shared = ArrayRecord(self._shared(arrays))
        # FedAvg counts the nodes before it waits for them.
        self._connected = len(sample_nodes(grid, self._sampler.min_available_nodes, 0)[1])
        sample = partial(self._sampler.configure_train, server_round, shared, config, grid)
        return self._noted(self._sampled(lambda: list(sample())))

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if not self._asked:
            return None, None
        model, metrics = self._trained(server_round, answers(attributed(replies, self._sent)))
        return ArrayRecord(model), metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        shared = ArrayRecord(self._shared(arrays))
        return self._noted(self._sampler.configure_evaluate(server_round, shared, config, grid))

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        return self._evaluated(server_round, answers(attributed(replies, self._sent))) or None

    def initialize_parameters(self, client_manager: object) -> NoReturn:
        """Flower's older server starts with this."""
        raise ConfigError(
            "RobustStrategy is for the Message API. With server_fn or start_server, use "
            "LegacyRobustStrategy, from the same module"
        )

    def _noted(self, messages: Iterable[Message]) -> list[Message]:
        messages = self._sent = list(messages)
        self._asked = sorted(message.metadata.dst_node_id for message in messages)
        return messages
