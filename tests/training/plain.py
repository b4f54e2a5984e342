"""FedAvg as one would write it in PyTorch. It shares only the order of the data with fedpoison."""

from copy import deepcopy

import numpy as np
import torch
from torch import nn

import fedpoison as fp
from fedpoison.data import Arrays
from fedpoison.data.batches import Batches

SIZES, BATCH, ROUNDS = [9, 14, 23, 33, 41], 8, 4
MOMENTUM = {"name": "sgd", "lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}
RECIPES = {
    "momentum": {"epochs": 3, "optimizer": MOMENTUM},
    "adam, decaying": {
        "epochs": 2,
        "optimizer": {"name": "adam", "lr": 0.01, "eps": 1e-4},
        "schedule": {"name": "exponential", "gamma": 0.7},
    },
    "fedprox, clipped": {"epochs": 2, "optimizer": MOMENTUM, "proximal": 0.5, "clip": 0.8},
}


def network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(
            nn.Linear(5, 7), nn.BatchNorm1d(7), nn.Tanh(), nn.Linear(7, 3)
        ).double()


def experiment(recipe, **changes):
    inputs = np.random.default_rng(0).standard_normal((sum(SIZES) + 30, 5))
    labels, count = inputs[:, :3].argmax(1), sum(SIZES)
    data = Arrays(
        inputs=inputs[:count],
        labels=labels[:count],
        test_inputs=inputs[count:],
        test_labels=labels[count:],
        groups=np.repeat(range(len(SIZES)), SIZES),
    )
    settings = {"partition": "groups", "batch": BATCH, "strategy": "mean(weighted=true)"}
    settings |= {"model": network(), "rounds": ROUNDS, "dtype": "float64"}
    return fp.Experiment(data=data, local=recipe, **settings | changes)


def train(state, data, source, round, recipe):
    """One source's state dict after one round."""
    model, options = network(), dict(recipe["optimizer"])
    model.load_state_dict(state)
    start = deepcopy(list(model.parameters()))
    options["lr"] *= recipe.get("schedule", {}).get("gamma", 1) ** (round - 1)
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[options.pop("name")]
    optimizer = kind(model.parameters(), **options)
    everyone, mine = data.load(0).train, data.grouping().train == source
    inputs, labels = everyone.inputs[mine], everyone.labels[mine]
    for epoch in range(1, recipe["epochs"] + 1):
        number = (round - 1) * recipe["epochs"] + epoch
        for batch in Batches(len(labels), BATCH, 0, source).epoch(number, least=2):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(inputs[batch]), labels[batch])
            for weight, anchor in zip(model.parameters(), start, strict=True):
                loss = loss + recipe.get("proximal", 0) / 2 * (weight - anchor).square().sum()
            loss.backward()
            if "clip" in recipe:
                nn.utils.clip_grad_norm_(model.parameters(), recipe["clip"])
            optimizer.step()
    return model.state_dict()


def fedavg(data, recipe):
    state = network().state_dict()
    for round in range(1, ROUNDS + 1):
        states = [train(state, data, source, round, recipe) for source in range(len(SIZES))]
        state = {
            name: sum(n * own[name] for n, own in zip(SIZES, states, strict=True)) / sum(SIZES)
            if first.is_floating_point()
            else sum(n * own[name] for n, own in zip(SIZES, states, strict=True)) // sum(SIZES)
            for name, first in state.items()
        }
    return state


def gap(ours, theirs):
    """The largest difference between two state dicts."""
    assert list(ours) == list(theirs)
    return max(float((ours[name] - theirs[name]).abs().max()) for name in ours)
