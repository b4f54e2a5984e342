"""Personal models as one would write them: a module for each source, and its state dict."""

from collections import OrderedDict
from copy import deepcopy

import numpy as np
import torch
from torch import nn

import fedpoison as fp
from fedpoison.data import Arrays
from fedpoison.data.batches import Batches
from tests.spies import roster_of

NAMES = ["east", "hills", "north", "south", "west"]


def network(norms=False):
    torch.manual_seed(0)
    layers = {"body": nn.Linear(4, 6), "norm": nn.BatchNorm1d(6), "bend": nn.Tanh()}
    layers |= {"middle": nn.Linear(6, 5), "second": nn.BatchNorm1d(5), "head": nn.Linear(5, 3)}
    kept = {k: v for k, v in layers.items() if norms or not isinstance(v, nn.BatchNorm1d)}
    return nn.Sequential(OrderedDict(kept)).double()


def sites(count=1):
    """Inputs, labels and sites. Each has its own offset, and its own names for the classes."""
    stream, groups = np.random.default_rng(count), np.repeat(np.arange(5), np.arange(12, 32, 4))
    inputs = stream.normal(size=(len(groups), 4))
    labels = (inputs[:, :3].argmax(1) + groups) % 3
    return inputs + groups[:, None] / 2, labels, np.array(NAMES)[groups]


def experiment(algorithm, norms=False, **changes):
    keys = "inputs", "labels", "groups", "test_inputs", "test_labels", "test_groups"
    data = Arrays(**dict(zip(keys, (*sites(1), *sites(2)), strict=True)))
    local = {"optimizer": {"lr": 0.1, "momentum": 0.5}, "epochs": 2}
    usual = {"data": data, "model": network(norms), "batch": 8, "local": local, "rounds": 4}
    return fp.Experiment(algorithm=algorithm, dtype="float64", **usual | changes)


class Plain:
    """It shares with a run only who holds which data, who is sampled, and the batches."""

    def __init__(self, e):
        self.e, roster = e, roster_of(e)
        self.population, train = roster.population, roster.dataset.train
        self.data = [(train.inputs[share], train.labels[share]) for share in roster.shares]
        self.model = deepcopy(e.model.source)
        self.own = [deepcopy(self.model) for _ in self.data]

    def train(self, module, source, round, strength=0.0):
        (inputs, labels), e = self.data[source], self.e
        if source in self.population.attackers:
            labels = 2 - labels
        sgd = torch.optim.SGD(module.train().parameters(), lr=0.1, momentum=0.5)
        for epoch in (2 * round - 1, 2 * round):
            for batch in Batches(len(labels), e.batch, e.seed, source).epoch(epoch):
                pairs = zip(module.parameters(), self.model.parameters(), strict=True)
                pull = sum((v - w.detach()).square().sum() for v, w in pairs) * strength / 2
                sgd.zero_grad()
                (
                    nn.functional.cross_entropy(module(inputs[batch]), labels[batch]) + pull
                ).backward()
                sgd.step()
        return module.eval().state_dict()

    def combine(self, states, names):
        mean = self.e.rule.title == "mean"
        for name in names:
            each = torch.stack([state[name].double() for state in states])
            value = each.mean(0) if mean else each.quantile(0.5, dim=0)
            self.model.state_dict()[name].copy_(value + (1e-6 if "tracked" in name else 0))

    def present(self, round):
        return [*self.population.honest_in(round), *self.population.attackers_in(round)]

    def ditto(self, strength):
        for round in range(1, self.e.rounds + 1):
            states = [self.train(deepcopy(self.model), s, round) for s in self.present(round)]
            for source in self.population.honest_in(round):
                self.train(self.own[source], source, round, strength)
            self.combine(states, states[0])
        return self

    def keeping(self, *layers):
        shared = [name for name in self.model.state_dict() if not name.startswith(layers)]
        for round in range(1, self.e.rounds + 1):
            self.combine([self.train(self.own[s], s, round) for s in self.present(round)], shared)
            for module in self.own:
                module.load_state_dict({k: self.model.state_dict()[k] for k in shared}, False)
        return self
