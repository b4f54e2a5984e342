"""FedAvg rounds with 10 of 100 sources, beside a plain loop, pfl-research and Flower."""

import statistics
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks.fedavg_peers import (
    MOMENTUM,
    RATE,
    PlainDitto,
    PlainLoop,
    flower_round_times,
    pfl_round,
)
from benchmarks.runs import Run, images
from benchmarks.timing import Action, Line, milliseconds, race

SOURCES, SAMPLED = 100, 10
_ROUNDS = 12
_STRENGTH = 0.1
_TOLERANCE = 0.1  # ResNet-18's float32 gradients are themselves good to about 0.01


class Case(NamedTuple):
    """The larger models have fewer data, or a round would take minutes."""

    model: str
    batch: int
    data: int
    partition: str = "dirichlet(alpha=0.5)"


CASES = [Case("mlp", 64, 60_000), Case("cnn", 64, 20_000), Case("resnet-18", 8, 800, "iid")]


def fedavg(device: torch.device) -> Iterator[Line]:
    for case in CASES:
        run = started(device, case)
        loop = PlainLoop(run)
        peers: dict[str, Action] = {"a plain loop": loop}
        if find_spec("pfl"):
            peers["pfl-research"] = pfl_round(run)
        work = f"FedAvg, {SAMPLED} of {SOURCES} sources, {case.model}"
        floor = "its backward passes"
        yield race(work, loop.passes, run.again, peers, _TOLERANCE, floor)


def ditto(device: torch.device) -> Iterator[Line]:
    """Both give the global step, and the steps of the sources' own models."""
    run = started(device, CASES[0], algorithm=f"ditto(strength={_STRENGTH})")
    memory, models = run.federation.honest().memory, run.federation.personal
    assert models is not None
    present = run.federation.population.honest_in(run.round)
    before = models.recall(memory, present)

    def ours() -> Tensor:
        models.keep(memory, present, before)
        step = run.again()
        return torch.cat([step, *(before.parameters - models.recall(memory, present).parameters)])

    def passes() -> None:
        loop.passes()
        loop.passes()

    loop = PlainDitto(run, before.parameters, _STRENGTH)
    work, floor = f"Ditto, {SAMPLED} of {SOURCES} sources, mlp", "its backward passes"
    yield race(work, passes, ours, {"a plain loop": loop}, _TOLERANCE, floor)


def flower(device: torch.device) -> Iterator[str]:
    """Flower draws its own sources, so these are medians over rounds with different ones."""
    run = started(device, CASES[0])
    theirs = statistics.median(flower_round_times(run, _ROUNDS + 2)[2:])
    ours = statistics.median(milliseconds(run, 0) for _ in range(_ROUNDS))
    yield (
        f"FedAvg, {SAMPLED} of {SOURCES} sources, mlp: {ours:.0f} ms a round, and {theirs:.0f} in "
        f"Flower's simulation, which is {theirs / ours:.1f} times as long."
    )


def scaffold(device: torch.device) -> Iterator[str]:
    """The two take turns, on rounds with the same sources and batches."""
    plain = {"epochs": 1, "optimizer": {"name": "sgd", "lr": RATE}}
    for case, rule in product(CASES[:2], ("mean", "cwtm(f=2)")):
        runs = [
            started(device, case, local=plain, strategy=rule, algorithm=a)
            for a in ("fedavg", "scaffold")
        ]
        turns = [[milliseconds(run, 0) for run in runs] for _ in range(2 * _ROUNDS)]
        ratio = statistics.median(corrected / usual for usual, corrected in turns)
        yield f"SCAFFOLD, {case.model}, {rule}: a round costs {ratio:.2f} of FedAvg's."


def recipe(device: torch.device) -> Iterator[str]:
    """What `normalize` and `augment` add to a round of the CNN, with updates and with gradients."""
    extras: list[dict[str, Any]] = [{}, {"normalize": True, "augment": "crop+flip"}]
    ways: dict[str, dict[str, Any]] = {"FedAvg": {}, "gradients": {"local": None}}
    for name, way in ways.items():
        runs = [started(device, CASES[1], **way, **extra) for extra in extras]
        turns = [[milliseconds(run, 0) for run in runs] for _ in range(4 * _ROUNDS)]
        ratio = statistics.median(prepared / raw for raw, prepared in turns)
        yield f"The CNN, {name}: normalize and augment make a round {ratio:.2f} times as long."


def started(device: torch.device, case: Case, **changes: Any) -> Run:
    local = {"epochs": 1, "optimizer": {"name": "sgd", "lr": RATE, "momentum": MOMENTUM}}
    return Run(
        device,
        warm=3 if case.model == "mlp" else 1,
        data=images(case.data),
        model=case.model,
        sources=SOURCES,
        sampled=SAMPLED,
        partition=case.partition,
        batch=case.batch,
        **{"local": local, "strategy": "mean(weighted=true)", **changes},
    )
