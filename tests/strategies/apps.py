"""Rounds of either robust strategy on replies that a test chooses, with no server."""

import logging
from types import SimpleNamespace

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import Code, FitRes, Parameters, Status, parameters_to_ndarrays
from flwr.server import SimpleClientManager

from fedpoison.strategies.flower import LegacyRobustStrategy, RobustStrategy
from fedpoison.strategies.flower.in_process import InProcessGrid, in_process

BOTH = [RobustStrategy, LegacyRobustStrategy]
FIRST = 2


def as_arrays(model):
    return {k: a if isinstance(a, Array) else Array(np.asarray(a)) for k, a in model.items()}


def play(strategy, model, nodes, client, rounds=1):
    """`client(place, arrays, round)` gives arrays, or those and metrics, or None for no reply.

    It returns the model and the last round's metrics.
    """
    one = _legacy if isinstance(strategy, LegacyRobustStrategy) else _messages
    for round in range(1, rounds + 1):

        def reply(place, sent, round=round):
            answer = client(place, sent, round)
            arrays, told = answer if isinstance(answer, tuple) else (answer, {})
            return None if arrays is None else (as_arrays(arrays), {"num-examples": 10, **told})

        with in_process(logging.CRITICAL):
            model, metrics = one(strategy, as_arrays(model), nodes, reply, round)
    return model, dict(metrics)


def _messages(strategy, model, nodes, reply, round):
    def answer(message):
        sent = {key: array.numpy() for key, array in message.content["arrays"].items()}
        if (own := reply(message.metadata.dst_node_id - FIRST, sent)) is None:
            return []
        content = RecordDict({"arrays": ArrayRecord(own[0]), "metrics": MetricRecord(own[1])})
        return [Message(content, reply_to=message)]

    grid = InProcessGrid(range(FIRST, FIRST + nodes), answer)
    asked = strategy.configure_train(round, ArrayRecord(model), ConfigRecord(), grid)
    arrays, metrics = strategy.aggregate_train(round, grid.send_and_receive(asked))
    return {key: array.numpy() for key, array in arrays.items()}, metrics


def _legacy(strategy, model, nodes, reply, round):
    def packed(arrays):
        return Parameters([array.data for array in arrays.values()], "numpy.ndarray")

    manager, results = SimpleClientManager(), []
    for node in range(FIRST, FIRST + nodes):
        manager.register(SimpleNamespace(cid=str(node)))
    for proxy, order in strategy.configure_fit(round, packed(model), manager):
        arrays = parameters_to_ndarrays(order.parameters)
        sent = dict(zip(model, arrays, strict=True)) if len(arrays) == len(model) else arrays
        if own := reply(int(proxy.cid) - FIRST, sent):
            status = Status(Code.OK, "")
            results.append((proxy, FitRes(status, packed(own[0]), own[1]["num-examples"], own[1])))
    parameters, metrics = strategy.aggregate_fit(round, results, [])
    return dict(zip(model, parameters_to_ndarrays(parameters), strict=True)), metrics
