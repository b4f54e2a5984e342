"""The strategy for Flower apps on the older interface: `server_fn`, and `NumPyClient`."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar

import numpy as np
from flwr.app import Array, ArrayRecord, MetricRecord, RecordDict
from flwr.common import (
    Code,
    EvaluateIns,
    EvaluateRes,
    FitIns,
    FitRes,
    Parameters,
    Scalar,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvg, Strategy

from fedpoison.errors import ConfigError
from fedpoison.gradients.layers import Layers
from fedpoison.strategies.flower.aggregation import RobustAggregation, Sizes
from fedpoison.strategies.flower.replies import Answer
from fedpoison.strategies.rule import Rule

Order = TypeVar("Order")

_LOSS = "the reply's loss"  # among its metrics


class LegacyRobustStrategy(RobustAggregation, Strategy):
    """`RobustStrategy`, in place of the FedAvg of `flwr.server.strategy`.

    It has the same keywords and records, and checks replies in the same way. `evaluate` gets a
    list of arrays. The clients' losses take their median. Other keywords are that FedAvg's.

    Examples:
        >>> strategy = LegacyRobustStrategy("geomed", fraction_fit=0.5)
    """

    _fraction = "fraction_fit"

    def __init__(
        self,
        rule: Rule | str,
        *,
        min_replies: int | None = None,
        seed: int = 0,
        sizes: Sizes | None = None,
        evaluate: Callable[[list[np.ndarray]], Any] | None = None,
        **sampling: Any,
    ) -> None:
        on_record = None if evaluate is None else partial(_on_arrays, evaluate)
        super().__init__(rule, min_replies, seed, sizes, on_record, sampling)
        self._sampler = FedAvg(**sampling)

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters | None:
        return self._sampler.initialize_parameters(client_manager)

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        arrays = parameters_to_ndarrays(parameters)
        self._layers = Layers({str(place): array for place, array in enumerate(arrays)})
        # FedAvg counts the clients before it waits for them.
        client_manager.wait_for(self._sampler.min_available_clients, timeout=86_400)
        return self._noted(self._sampler.configure_fit(server_round, parameters, client_manager))

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[Parameters | None, dict[str, Scalar]]:
        model, metrics = self._trained(server_round, self._answers([*results, *failures]))
        return ndarrays_to_parameters(list(model.values())), dict(metrics)  # type: ignore[arg-type]

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        orders = self._sampler.configure_evaluate(server_round, parameters, client_manager)
        return self._noted(orders)

    def aggregate_evaluate(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, EvaluateRes]],
        failures: list[tuple[ClientProxy, EvaluateRes] | BaseException],
    ) -> tuple[float | None, dict[str, Scalar]]:
        answers = self._answers([*results, *failures])
        metrics: dict[str, Any] = dict(self._evaluated(server_round, answers))
        return metrics.pop(_LOSS, None), metrics

    def evaluate(
        self, server_round: int, parameters: Parameters
    ) -> tuple[float, dict[str, Scalar]] | None:
        return self._sampler.evaluate(server_round, parameters)

    def start(self, *arguments: object, **keywords: object) -> NoReturn:
        """An app on the Message API starts with this."""
        raise ConfigError(
            "LegacyRobustStrategy is for server_fn and start_server. With the Message API, use "
            "RobustStrategy, from the same module"
        )

    def _noted(self, orders: list[tuple[ClientProxy, Order]]) -> list[tuple[ClientProxy, Order]]:
        self._asked = sorted(_node(client) for client, _ in orders)
        return orders

    def _answers(self, replies: Sequence[Any]) -> Iterator[Answer]:
        """As the Message API would give them. A bare exception does not tell whose it is."""
        for client, reply in (own for own in replies if not isinstance(own, BaseException)):
            if reply.status.code != Code.OK:
                yield Answer(_node(client), str(reply.status.message))
                continue
            told = {**reply.metrics, self._size_key: reply.num_examples}
            if isinstance(reply, EvaluateRes):
                content = RecordDict({"metrics": _numbers({**told, _LOSS: reply.loss})})
            else:
                arrays = self._arrays(reply.parameters.tensors)
                content = RecordDict({"metrics": _numbers(told), "arrays": arrays})
            yield Answer(_node(client), content)

    def _arrays(self, tensors: Sequence[bytes]) -> ArrayRecord:
        """Each is declared to be as the model's, and its own header is then held to that."""
        model, record = self._layers.model, ArrayRecord()
        for key, data in ((str(place), data) for place, data in enumerate(tensors)):
            like = model.get(key, np.empty(0))
            record[key] = Array(str(like.dtype), like.shape, "numpy.ndarray", data)
        return record


def _on_arrays(evaluate: Callable[[list[np.ndarray]], Any], record: ArrayRecord) -> Any:
    return evaluate(record.to_numpy_ndarrays())


def _numbers(metrics: Mapping[str, Any]) -> MetricRecord:
    numbers = {k: v for k, v in metrics.items() if isinstance(v, int | float | np.number)}
    return MetricRecord({key: float(value) for key, value in numbers.items()})


def _node(client: ClientProxy) -> int:
    """Under `server_fn`, a client's id is its node's. Under `start_server`, it may be any text."""
    if (cid := str(client.cid)).isdecimal() and int(cid) < 2**64:
        return int(cid)
    return int.from_bytes(hashlib.sha256(cid.encode()).digest()[:8])
