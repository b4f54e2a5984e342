"""Our rules in a Flower app, and a Flower client as an attack, each beside Flower's own cost."""

import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as stock

import fedpoison as fp
from benchmarks.timing import milliseconds
from fedpoison.settings.plugins import load_reference
from fedpoison.strategies.flower import RobustStrategy
from fedpoison.strategies.flower.in_process import InProcessGrid, in_process

LAYERS, WIDTH, CLIENTS = 30, 1000, 7
APP = f"{Path(__file__).parents[1] / 'examples/antimodel_app.py'}:app"
PAIRS: dict[str, Callable[[], Any]] = {
    "cwmed": stock.FedMedian,
    "cwtm(f=2)": partial(stock.FedTrimmedAvg, beta=0.3),
}


def strategies(device: torch.device) -> Iterator[str]:
    """One round on 30 million parameters, from the replies to the next model."""
    rng = np.random.default_rng(0)
    shape, keys = (WIDTH, WIDTH), [f"layer{place}.weight" for place in range(LAYERS)]
    start, *models = (
        {key: Array(rng.standard_normal(shape, np.float32)) for key in keys}
        for _ in range(CLIENTS + 1)
    )

    def answer(message: Message) -> list[Message]:
        arrays = ArrayRecord(models[message.metadata.dst_node_id - 2])
        content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 1})})
        return [Message(content, reply_to=message)]

    def played(make: Callable[[], Any]) -> ArrayRecord:
        strategy, grid = make(), InProcessGrid(range(2, 2 + CLIENTS), answer)
        with in_process():
            asked = strategy.configure_train(1, ArrayRecord(start), ConfigRecord(), grid)
            return strategy.aggregate_train(1, grid.send_and_receive(asked))[0]

    for rule, theirs in PAIRS.items():
        makers = partial(RobustStrategy, rule), theirs
        ours, peer = (played(make) for make in makers)
        gap = max(np.abs(ours[key].numpy() - peer[key].numpy()).max() for key in keys)
        turns = [[_cpu_seconds(partial(played, make)) for make in makers] for _ in range(3)]
        seconds = [*map(statistics.median, zip(*turns, strict=True))]
        sizes = [_peak(partial(played, make)) / (4 * LAYERS * WIDTH**2) for make in makers]
        yield (
            f"{rule}: {seconds[0]:.2f} s of CPU, and {sizes[0]:.2f} models of memory. Flower's: "
            f"{seconds[1]:.2f} s, and {sizes[1]:.2f} models. The gap is {gap:.0e}."
        )


def clients(device: torch.device) -> Iterator[str]:
    """A round of the antimodel attack, at H = 5,000, d = 100 and P = 200."""
    data = {"name": "linear", "size": 5000, "dim": 100}
    base = fp.Experiment(
        data=data, model="linear", strategy="clipmean", attack="antimodel", poisons=200, tolerance=0
    )

    def a_round(attack: str, rounds: int) -> float:
        runs = [base.replace(attack=attack, rounds=count) for count in (2, 2 + rounds)]
        short, long = (milliseconds(partial(fp.run, run, device=device), 1.5) for run in runs)
        return (long - short) / rounds

    built_in = a_round("antimodel", 200)
    together = a_round(f"{APP}(knows=true-model, collude=true)", 200)
    apart = a_round(f"{APP}(knows=true-model)", 10)
    ratio = together / built_in
    yield f"Built in: {built_in:.2f} ms. Colluding: {together:.2f} ms, or {ratio:.1f}×."
    yield (
        f"Apart: {apart:.1f} ms, or {1000 * (apart - built_in) / 200:.0f} µs an attacker. Flower "
        f"alone takes {1000 * _a_message():.0f} µs to pack the message, run the app and unpack."
    )


def _a_message() -> float:
    app, weight = load_reference(APP), np.zeros((1, 100), np.float32)

    def exchange() -> np.ndarray:
        records = {key: ArrayRecord({"weight": Array(weight)}) for key in ("arrays", "true-model")}
        content = RecordDict({**records, "config": ConfigRecord({"lr": 0.1})})
        reply = app(Message(content, 2, "train"), Context(1, 2, {}, RecordDict(), {}))
        return reply.content["arrays"]["weight"].numpy()

    with in_process():
        return milliseconds(exchange, 1.0)


def _cpu_seconds(action: Callable[[], Any]) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


def _peak(action: Callable[[], Any]) -> int:
    """The most bytes that Python and NumPy hold beyond what they held before."""
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak
