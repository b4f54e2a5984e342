"""Time whole per-datum rounds beside ByzFL, in one run: python benchmarks/rounds.py

The peer gets the same round as its users would write it: expand the gradients, append the
poisons, aggregate, step. It is timed on both of its back ends, and the faster one counts.
"""

import statistics
import time
from collections.abc import Callable
from itertools import count
from typing import Any

import byzfl
import numpy as np
import torch
from rich.console import Console
from rich.table import Table

import fedpoison as fp
from fedpoison.engines import local
from fedpoison.engines.federation import Federation

SIZE, POISONS, RATE = 5000, 10, 0.2
PEERS = {"cwtm": byzfl.TrMean(POISONS), "cwmed": byzfl.Median()}


def milliseconds(action: Callable[[], object], repeats: int) -> float:
    """The median, after one call to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])


def peer_round(library: Any, rule: Any, x: Any, y: Any, truth: Any, parameters: Any) -> Any:
    gradients = library.empty((SIZE + POISONS, SIZE), dtype=x.dtype)
    library.multiply((x @ parameters - y)[:, None], x, out=gradients[:SIZE])
    gradients[SIZE:] = 1000 * (truth - parameters)
    return parameters - RATE * rule(gradients)


def compare(strategy: str) -> list[str]:
    experiment = fp.Experiment(
        data={"name": "linear", "size": SIZE, "dim": SIZE},
        model="linear",
        strategy=strategy,
        attack="antimodel",
        poisons=POISONS,
        optimizer={"name": "sgd", "lr": RATE},
    )
    federation = Federation(experiment, torch.device("cpu"))
    server = federation.server()
    play, rounds = local.LocalLink(federation, server).play, count(1)

    def our_round() -> None:
        play(next(rounds))
        federation.evaluate(server.parameters)

    train = experiment.data.load(experiment.seed).train
    truth = torch.arange(1, SIZE + 1) ** -0.5
    tensors = [train.inputs.contiguous(), train.labels.float(), truth, server.parameters.clone()]
    arrays = [tensor.numpy() for tensor in tensors]
    rule = PEERS[strategy]
    turns = [
        (
            milliseconds(tensors[0].sum, 5),
            milliseconds(our_round, 20),
            milliseconds(lambda: peer_round(np, rule, *arrays), 1),
            milliseconds(lambda: peer_round(torch, rule, *tensors), 1),
        )
        for _ in range(5)  # in turns, so that a busy moment on the machine slows all alike
    ]
    read, ours, on_numpy, on_torch = np.median(turns, axis=0)

    tensors[-1].copy_(server.parameters)
    our_round()
    gap = np.abs(peer_round(np, rule, *arrays) - server.parameters.numpy()).max()
    assert gap < 1e-4, f"the two rounds differ by {gap}"
    times = [f"{value:.1f}" for value in (read, ours, on_numpy, on_torch)]
    return [strategy, *times, f"{min(on_torch, on_numpy) / ours:.0f}×", f"{gap:.0e}"]


if __name__ == "__main__":
    table = Table(
        *("rule", "one read", "fedpoison", "ByzFL NumPy", "ByzFL torch", "ratio", "largest gap"),
        title=f"ms a round: H = d = {SIZE}, P = {POISONS}, {torch.get_num_threads()} threads",
    )
    for name in PEERS:
        table.add_row(*compare(name))
    Console().print(table)
