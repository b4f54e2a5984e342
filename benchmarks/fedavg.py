"""FedAvg rounds with 10 of 100 sources, beside the loop that a researcher would write."""

from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

from benchmarks.runs import Run, images
from benchmarks.timing import Line, race
from fedpoison.data.local_data import PerSource

SOURCES, SAMPLED, RATE, MOMENTUM = 100, 10, 0.05, 0.9
Batches = list[tuple[Tensor, Tensor]]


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
        work = f"FedAvg, {SAMPLED} of {SOURCES} sources, {case.model}"
        floor = "its backward passes"
        yield race(work, loop.passes, run.again, {"a plain loop": loop}, 1e-2, floor)


def started(device: torch.device, case: Case) -> Run:
    return Run(
        device,
        warm=3 if case.model == "mlp" else 1,
        data=images(case.data),
        model=case.model,
        sources=SOURCES,
        sampled=SAMPLED,
        partition=case.partition,
        batch=case.batch,
        local={"epochs": 1, "optimizer": {"name": "sgd", "lr": RATE, "momentum": MOMENTUM}},
        strategy="mean(weighted=true)",
    )


def train(module: nn.Module, batches: Batches) -> None:
    optimizer = torch.optim.SGD(module.parameters(), RATE, MOMENTUM)
    for inputs, labels in batches:
        optimizer.zero_grad()
        cross_entropy(module(inputs), labels).backward()
        optimizer.step()


def batches_of(run: Run) -> list[Batches]:
    """Each sampled source's, in the run's last round."""
    federation, shape = run.federation, run.experiment.data.shape
    data, present = federation.honest().data, federation.roster.attendance.honest_ids(run.round)
    assert isinstance(data, PerSource)

    def own(source: int) -> Batches:
        plan = data.plan(source, run.round, federation.learner.least_batch)
        taken = (data.batch([source], [used], run.round).samples for used in plan)
        return [(samples.inputs.unflatten(1, shape), samples.labels) for samples in taken]

    return [own(source) for source in present]


class PlainLoop:
    """Our last round again. Its batches are ready in memory, and it keeps one working model."""

    def __init__(self, run: Run) -> None:
        self._before, self._sources = run.before.clone(), batches_of(run)
        self._server = run.federation.learner.module(run.before, {}).train()
        self._client = deepcopy(self._server)
        self._fastest = deepcopy(self._server).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def __call__(self) -> Tensor:
        sizes = [sum(len(labels) for _, labels in batches) for batches in self._sources]
        state = self._server.state_dict()
        mean = {k: torch.zeros_like(v) for k, v in state.items() if v.is_floating_point()}
        for batches, size in zip(self._sources, sizes, strict=True):
            self._client.load_state_dict(state)
            train(self._client, batches)
            trained = self._client.state_dict()
            for name, total in mean.items():
                total.add_(trained[name], alpha=size / sum(sizes))
        return self._before - parameters_to_vector(
            mean[k] for k, _ in self._client.named_parameters()
        )

    def passes(self) -> None:
        """On the same data in larger batches, with the channels last, and with no step."""
        every = [batch for batches in self._sources for batch in batches]
        for start in range(0, len(every), 4):
            inputs, labels = map(torch.cat, zip(*every[start : start + 4], strict=True))
            self._fastest.zero_grad()
            cross_entropy(self._fastest(inputs), labels).backward()
