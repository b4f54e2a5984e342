"""What one faulty node among 11 does to each strategy: `python -m benchmarks.faults`."""

import io
import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as stock
from rich.console import Console

import fedpoison as fp
from fedpoison.engines.flower.strategy import GradientStrategy
from fedpoison.reports.tables import Table
from fedpoison.rounds.federation import Federation
from fedpoison.strategies import GeoMed
from fedpoison.strategies.flower import RobustStrategy
from fedpoison.strategies.flower.in_process import InProcessGrid, in_process

NODES, DIM = range(2, 13), 6
FAULTY = NODES[3]

Fault = Callable[[str, np.ndarray], list[Any]]
"""From an honest reply's key and values, to the contents or errors that are sent instead."""


def content(key: str, array: Array | np.ndarray, examples: int = 10) -> RecordDict:
    arrays = ArrayRecord({key: array if isinstance(array, Array) else Array(array)})
    return RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": examples})})


def vast(values: np.ndarray) -> Array:
    header, shape = io.BytesIO(), (10**9, 10**6)
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    return Array("float32", shape, "numpy.ndarray", header.getvalue() + values.tobytes())


FAULTS: dict[str, Fault] = {
    "wrong shape": lambda key, v: [content(key, v[..., 1:])],
    "wrong key": lambda key, v: [content("other", v)],
    "wrong dtype": lambda key, v: [content(key, v.astype(np.complex64))],
    "junk bytes": lambda key, v: [
        content(key, Array("float32", v.shape, "numpy.ndarray", b"junk"))
    ],
    "NaN": lambda key, v: [content(key, v * np.nan)],
    "vast declared size": lambda key, v: [content(key, vast(v))],
    "12 duplicates": lambda key, v: [content(key, v + 100) for _ in range(12)],
    "12 rows for 1": lambda key, v: [content(key, np.tile(v + 100, (12, 1)))],
    "count of 0": lambda key, v: [content(key, v, 0)],
    "count of −100": lambda key, v: [content(key, v, -100)],
    "count of 1e9": lambda key, v: [content(key, v + 0.15, 10**9)],
    "node fails": lambda key, v: [Error(2, "it raised")],
    "node is silent": lambda key, v: [],
}


def gradient_strategy() -> GradientStrategy:
    experiment = fp.Experiment(
        data=f"linear(size={len(NODES)}, dim={DIM})",
        model="linear",
        strategy="geomed",
        optimizer={"name": "sgd", "lr": 1},
    )
    return GradientStrategy(Federation(experiment.setup, torch.device("cpu")), list, NODES)


STRATEGIES: dict[str, Callable[[], Any]] = {
    "RobustStrategy": partial(RobustStrategy, GeoMed()),
    "our engine": gradient_strategy,
    "FedAvg": stock.FedAvg,
    "FedMedian": stock.FedMedian,
    "FedTrimmedAvg": stock.FedTrimmedAvg,
    "Krum": partial(stock.Krum, num_malicious_nodes=1),
    "MultiKrum": partial(stock.MultiKrum, num_malicious_nodes=1, num_nodes_to_select=10),
    "Bulyan": partial(stock.Bulyan, num_malicious_nodes=1),
}


def play(strategy: Any, fault: Fault) -> np.ndarray | None:
    """The model after one round, in which honest nodes move it from 0 to about 1."""

    def answer(message: Message) -> Iterable[Message]:
        node = message.metadata.dst_node_id
        values = np.random.default_rng(node).normal(1, 0.05, DIM).astype(np.float32)
        key, sent = (
            ("rows", -values[None])
            if isinstance(strategy, GradientStrategy)
            else ("parameters", values)
        )
        bodies = fault(key, sent) if node == FAULTY else [content(key, sent)]
        return [Message(body, reply_to=message) for body in bodies]

    grid: Any = InProcessGrid(NODES, answer)
    model = ArrayRecord({"parameters": Array(np.zeros(DIM, np.float32))})
    with in_process(logging.CRITICAL), np.errstate(all="ignore"):
        asked = strategy.configure_train(1, model, ConfigRecord(), grid)
        in_order = sorted(asked, key=lambda message: message.metadata.dst_node_id)
        arrays, _ = strategy.aggregate_train(1, grid.send_and_receive(in_order))
    return arrays and arrays["parameters"].numpy()


def verdict(strategy: Any, fault: Fault) -> str:
    try:
        model = play(strategy, fault)
    except Exception:
        return "crashes"
    if model is None or not np.isfinite(model).all():
        return "no model" if model is None else "NaN"
    if model.dtype != np.float32:
        return "new dtype"
    return "ok" if np.abs(model - 1).max() < 0.12 else "led astray"


if __name__ == "__main__":
    rows = [
        [name, *(verdict(make(), f) for make in STRATEGIES.values())] for name, f in FAULTS.items()
    ]
    Console(width=200).print(*Table("", ["fault", *STRATEGIES], rows).for_terminal(200))
