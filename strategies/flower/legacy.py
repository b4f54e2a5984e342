"""The strategy for Flower apps on the older interface: `server_fn`, and `NumPyClient`."""

import hashlib
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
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
)
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvg, Strategy
from torch import nn

from fedpoison.errors import ConfigError
from fedpoison.strategies.flower.aggregation import RobustAggregation, Sizes
from fedpoison.strategies.flower.arrays import described
from fedpoison.strategies.flower.first_model import median_of_clients
from fedpoison.strategies.flower.replies import Answer, as_float
from fedpoison.strategies.flower.server_optimizer import ServerSettings
from fedpoison.strategies.rule import Rule

Order = TypeVar("Order")

_LOSS = "the reply's loss"  # among its metrics
_SECURE = "flwr.server.workflow.secure_aggregation"
_TIMED_OUT = "Expected one Message but got: 0"  # as Flower's proxy for a node says it


class LegacyRobustStrategy(RobustAggregation, Strategy):
    """`RobustStrategy`, in place of the FedAvg of `flwr.server.strategy`.

    It has the same keywords and records, and checks replies in the same way. `evaluate` gets a
    list of arrays. The clients' losses take their median. Other keywords are that FedAvg's.

    Examples:
        >>> strategy = LegacyRobustStrategy("geomed", fraction_fit=0.5)
    """

    _fraction, _fewest = "fraction_fit", "min_fit_clients"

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
        evaluate: Callable[[list[np.ndarray]], Any] | None = None,
        module: nn.Module | None = None,
        buffers: Collection[str | int] | None = None,
        **sampling: Any,
    ) -> None:
        on_record = None if evaluate is None else partial(_on_arrays, evaluate)
        stepping = ServerSettings(optimizer=optimizer, ridge=ridge, rounds=rounds)
        super().__init__(
            rule, min_replies, seed, sizes, on_record, module, buffers, stepping, sampling
        )
        self._sampler = FedAvg(**sampling)

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters | None:
        if (given := self._sampler.initialize_parameters(client_manager)) is not None:
            return given
        self._wait(client_manager)
        return median_of_clients(client_manager)

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        _refuse_secure_aggregation()
        self._begin(server_round, _record(parameters))
        self._wait(client_manager)
        self._connected, shared = client_manager.num_available(), self._for_clients(parameters)
        sample = partial(self._sampler.configure_fit, server_round, shared, client_manager)
        return self._noted(self._sampled(sample))

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[Parameters | None, dict[str, Scalar]]:
        model, metrics = self._trained(server_round, self._answers([*results, *failures]))
        return _parameters(model), dict(metrics)  # type: ignore[arg-type]

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        shared = self._for_clients(parameters)
        return self._noted(self._sampler.configure_evaluate(server_round, shared, client_manager))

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

    def _wait(self, manager: ClientManager) -> None:
        """FedAvg counts the clients before it waits for them."""
        manager.wait_for(self._sampler.min_available_clients, timeout=86_400)

    def _for_clients(self, parameters: Parameters) -> Parameters:
        return _parameters(self._shared(_record(parameters))) if self._kept else parameters

    def _noted(self, orders: list[tuple[ClientProxy, Order]]) -> list[tuple[ClientProxy, Order]]:
        self._asked = sorted(_node(client) for client, _ in orders)
        return orders

    def _answers(self, replies: Sequence[Any]) -> Iterator[Answer]:
        """As the Message API would give them."""
        yield from _failures(replies, self._asked)
        for client, reply in (reply for reply in replies if not isinstance(reply, BaseException)):
            if reply.status.code != Code.OK:
                yield Answer(_node(client), str(reply.status.message))
                continue
            told = {**reply.metrics, self._size_key: reply.num_examples}
            if isinstance(reply, EvaluateRes):
                content = RecordDict({"metrics": _numbers({**told, _LOSS: reply.loss})})
            else:
                arrays = ArrayRecord(_record(reply.parameters))
                content = RecordDict({"metrics": _numbers(told), "arrays": arrays})
            yield Answer(_node(client), content)


def _record(parameters: Parameters) -> dict[str, Array]:
    return {str(place): described(data) for place, data in enumerate(parameters.tensors)}


def _parameters(arrays: Mapping[str, Array]) -> Parameters:
    return Parameters([array.data for array in arrays.values()], "numpy.ndarray")


def _refuse_secure_aggregation() -> None:
    """Its workflow tells a strategy nothing, and then hands it the mean as every client's reply."""
    if any(
        _SECURE in frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None)
    ):
        raise ConfigError(
            "secure aggregation hides each client's update, so no rule could leave an attacker's "
            "out, and the result would be the plain mean. Use DefaultWorkflow() without it"
        )


def _failures(replies: Sequence[Any], asked: Collection[int]) -> Iterator[Answer]:
    """A bare exception tells whose it is only if it was raised in a call to that client."""
    unheard = set(asked) - {_node(reply[0]) for reply in replies if isinstance(reply, tuple)}
    unplaced = set()
    for error in (reply for reply in replies if isinstance(reply, BaseException)):
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        held = (value for frame in frames for value in frame.f_locals.values())
        cause = f"{type(error).__name__}: {error}"
        if (client := next((item for item in held if isinstance(item, ClientProxy)), None)) is None:
            unplaced.add(cause)
            continue
        unheard.discard(_node(client))
        if _TIMED_OUT not in cause:
            yield Answer(_node(client), cause)
    if unplaced:
        doubt = "" if len(replies) >= len(asked) else ", or else it did not reply in time"
        yield from (Answer(node, " or ".join(sorted(unplaced)) + doubt) for node in sorted(unheard))


def _on_arrays(evaluate: Callable[[list[np.ndarray]], Any], record: ArrayRecord) -> Any:
    return evaluate(record.to_numpy_ndarrays())


def _numbers(metrics: Mapping[str, Any]) -> MetricRecord:
    numbers = {
        k: v for k, v in metrics.items() if isinstance(v, int | float | np.integer | np.floating)
    }
    return MetricRecord(
        {key: as_float(value) for key, value in numbers.items()}  # type: ignore[arg-type]
    )


def _node(client: ClientProxy) -> int:
    """Under `server_fn`, a client's id is its node's. Under `start_server`, it may be any text."""
    if (cid := str(client.cid)).isdecimal() and int(cid) < 2**64:
        return int(cid)
    return int.from_bytes(hashlib.sha256(cid.encode()).digest()[:8])
