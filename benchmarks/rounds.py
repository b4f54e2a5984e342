"""Per-datum rounds of linear models. A peer expands the gradients, aggregates and steps."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.peers import Peer, equal_accuracy, peers, takes_array
from benchmarks.runs import Run, images
from benchmarks.timing import Line, race

SIZE, POISONS, RATE = 5000, 10, 0.2


def regression(device: torch.device, rule: str, size: int = SIZE, dim: int = SIZE) -> Run:
    return Run(
        device,
        data={"name": "linear", "size": size, "dim": dim},
        model="linear",
        strategy=rule,
        attack="antimodel",
        poisons=POISONS,
        optimizer={"name": "sgd", "lr": RATE},
    )


def figure2(device: torch.device) -> Iterator[Line]:
    for rule in ("cwtm", "cwmed", "clipmean", "geomed"):
        yield _figure2(device, rule)


def _figure2(device: torch.device, rule: str) -> Line:
    run = regression(device, rule)
    train = run.federation.learner.encode(run.federation.roster.dataset.train)
    tensors = [train.inputs.contiguous(), train.labels, run.federation.parameters_at("true")]

    def expanded(as_array: bool) -> Any:
        x, y, truth, alpha = (t.numpy() if as_array else t for t in (*tensors, run.before))
        shape = (SIZE + POISONS, SIZE)
        rows = np.empty(shape, "f") if as_array else run.before.new_empty(shape)
        (np if as_array else torch).multiply((x @ alpha - y)[:, None], x, out=rows[:SIZE])
        rows[SIZE:] = 1000 * (truth - alpha)
        return rows

    steps = equal_accuracy(expanded(False), device) if rule == "geomed" else 0
    rounds = {
        name: partial(lambda peer, kind: RATE * peer(expanded(kind)), peer, takes_array(name))
        for name, peer in peers(rule, POISONS, device, steps).items()
    }
    # The peers sum each score in float32, which moves a median in its fourth digit.
    return race(f"per datum, 5,000 × 5,000: {rule}", tensors[0].sum, run, rounds, 1e-3)


def figure3(device: torch.device) -> Iterator[Line]:
    run = Run(
        device,
        data=images(),
        model="random-features",
        strategy="cwtm",
        attack="gradient-ascent",
        poisons=POISONS,
        batch=1000,
        optimizer={"name": "sgd", "lr": 0.01},
    )
    roster, learner = run.federation.roster, run.federation.learner
    local_data = roster.honest_data(range(roster.population.size), learner)

    def peer_round(peer: Peer, as_array: bool) -> Any:
        batch = local_data.at(run.round, roster.population.honest_in(run.round)).samples
        residuals = (batch.inputs @ run.before.view(10, -1).T).softmax(1)
        residuals[torch.arange(1000), batch.labels] -= 1
        shape = (1000 + POISONS, 10, 1000)
        rows = torch.from_numpy(np.empty(shape, "f")) if as_array else residuals.new_empty(shape)
        mean = torch.mul(residuals[:, :, None], batch.inputs[:, None], out=rows[:1000]).mean(0)
        rows[1000:] = -1000 * mean / mean.square().mean().sqrt()
        return 0.01 * peer(rows.flatten(1).numpy() if as_array else rows.flatten(1))

    rounds = {
        name: partial(peer_round, peer, takes_array(name))
        for name, peer in peers("cwtm", POISONS, device).items()
    }
    read = local_data.at(1, roster.population.honest_in(1)).samples.inputs.sum
    yield race("Figure 3, batch 1,000, d = 1,000: cwtm", read, run, rounds, 1e-4)
