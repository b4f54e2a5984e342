"""Attacks that probe the rule, beside plain passes and beside ByzFL's.

Two ways to share more work gain little. Sorting the honest rows once makes a probe of CwTM four
times as fast, which is 7% of a round. Stacking 16 runs into one pass saves a sixth of its time,
since one run's products already fill a core.
"""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.auto import task
from benchmarks.networks import BATCH, MOMENTUM, POISONS, RATE, SOURCES, byzfl_round
from benchmarks.runs import Run, images
from benchmarks.timing import milliseconds

_ROUNDS = 60  # so that they hold the attack's surveys, which come every 20


def persistent(device: torch.device) -> Iterator[str]:
    """A plain pass is one forward and backward pass of the module on the round's data."""
    settings = {key: value for key, value in task().items() if key != "rounds"}
    for rule in "cwtm", "nnm+cwtm", "geomed":
        settings |= {"data": images(), "strategy": rule, "attack": "persistent"}
        run = Run(device, **settings)
        module = run.federation.learner.module(run.before).train()
        batch = run.federation.honest().data.at(1, None).samples
        plain = partial(_plain_pass, module, batch.inputs, batch.labels)
        turns = [(_mean_ms(run), milliseconds(plain)) for _ in range(5)]
        ours, floor = map(statistics.median, zip(*turns, strict=True))
        yield f"A round under persistent, {rule}: {ours:.1f} ms, {ours / floor:.1f} plain passes."


def optimal(device: torch.device) -> Iterator[str]:
    """Each side searches the scale in its own way, so only their times can be compared."""
    if not find_spec("byzfl"):
        return
    import byzfl

    keys: dict[str, Any] = {"sources": SOURCES, "poisons": POISONS, "batch": BATCH}
    keys |= {"strategy": "nnm+cwtm", "momentum": MOMENTUM, "optimizer": {"lr": RATE}}
    theirs = byzfl.Optimal_InnerProductManipulation(
        byzfl.TrMean(POISONS), [byzfl.NNM(POISONS)], POISONS
    )
    for attack in "optimal+ipm", "persistent":
        run = Run(device, data=images(), model="mlp", attack=attack, diagnostics=False, **keys)
        ours, peer = (
            _mean_ms(run),
            milliseconds(byzfl_round(run, "fc_mnist", "ByzFL torch", theirs), 3),
        )
        yield (
            f"20 + 5 sources, nnm+cwtm, {attack}: {ours:.1f} ms a round, and {peer:,.0f} with "
            f"ByzFL's optimal IPM, which is {peer / ours:.1f} times as long."
        )


def _plain_pass(module: nn.Module, inputs: Tensor, labels: Tensor) -> None:
    module.zero_grad()
    nn.functional.cross_entropy(module(inputs), labels).backward()


def _mean_ms(run: Run) -> float:
    start = time.perf_counter()
    for _ in range(_ROUNDS):
        run()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start) / _ROUNDS
