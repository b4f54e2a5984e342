"""Modules that draw from a global generator, or are changed between runs."""

import random
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import fedpoison as fp
from fedpoison.data import Arrays
from fedpoison.rounds.federation import Federation
from tests.spies import honest_reply

X = torch.randn(60, 6, generator=torch.Generator().manual_seed(0))
DATA = Arrays(inputs=X, labels=X[:, :3].argmax(1))
DRAWS = {
    "numpy": np.random.rand,
    "python": partial(random.uniform, 0, 1),
    "torch": lambda: torch.rand((), generator=torch.default_generator).item(),
}
WAYS = [{}, {"sources": 4}, {"sources": 4, "local": {"epochs": 2}}]


class Noisy(nn.Linear):
    def __init__(self, kind, where):
        super().__init__(6, 3)
        self.kind, self.where = kind, where
        if where == "constructor":
            nn.init.constant_(self.bias[:1], DRAWS[kind]())

    def forward(self, inputs):
        draws = self.where == ("training" if self.training else "test")
        return super().forward(inputs + DRAWS[self.kind]() if draws else inputs)


def experiment(kind, where, way):
    def loss(scores, labels):
        return DRAWS[kind]() * nn.functional.cross_entropy(scores, labels, reduction="none")

    own = loss if where == "loss" else None
    return fp.Experiment(data=DATA, model=lambda: Noisy(kind, where), loss=own, rounds=2, **way)


def seed_all(seed):
    for seeding in (np.random.seed, random.seed, torch.manual_seed):
        seeding(seed)


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("where", ["constructor", "training", "test", "loss"])
@pytest.mark.parametrize("kind", DRAWS)
def test_one_seed_gives_the_same_bits_and_the_caller_s_generators_stay(kind, where, way):
    results = []
    for callers in (1, 2):
        seed_all(callers)
        results.append(fp.run(experiment(kind, where, way), device="cpu"))
        after = [draw() for draw in DRAWS.values()]
        seed_all(callers)
        assert after == [draw() for draw in DRAWS.values()]
    assert torch.equal(results[0].parameters, results[1].parameters)
    assert results[0].metrics == results[1].metrics


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("where", ["training", "loss"])
@pytest.mark.parametrize("kind", ["numpy", "python"])
def test_a_row_does_not_depend_on_who_shares_its_node(kind, where, way):
    federation = Federation(experiment(kind, where, way).setup, torch.device("cpu"))
    start = federation.learner.initial_parameters()
    halves = [honest_reply(federation, start, 1, half, 2).rows.dense() for half in range(2)]
    assert torch.equal(torch.cat(halves), honest_reply(federation, start, 1).rows.dense())


@pytest.mark.parametrize("change", ["freeze", "weights", "statistics", "layer"])
def test_a_module_that_is_changed_in_place_runs_as_a_new_experiment_does(change):
    model = nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Linear(4, 3))
    keys = {"data": DATA, "model": model, "sources": 2, "rounds": 2}
    first = fp.run(used := fp.Experiment(**keys))
    trained = first.module()[0].weight
    if change == "freeze":
        model[0].requires_grad_(False)
    elif change == "weights":
        model[0].weight.data.mul_(2)
    elif change == "statistics":
        model[1].running_mean.data.add_(1)
    else:
        model.append(nn.Softmax(1))
    again, new = fp.run(used), fp.run(fp.Experiment(**keys))
    assert torch.equal(again.parameters, new.parameters)
    assert again.metrics == new.metrics
    assert torch.equal(first.module()[0].weight, trained)
