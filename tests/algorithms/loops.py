"""Algorithms as their papers give them: one source and one step at a time, in float64."""

import numpy as np
import torch
from scipy.stats import trim_mean

import fedpoison as fp
from fedpoison.data import Arrays
from fedpoison.data.batches import Batches
from tests.spies import roster_of

RATE = 0.05


def uneven(**changes):
    """Least squares on 8 sources whose sizes, inputs and best models differ."""
    stream, groups = np.random.default_rng(0), np.repeat(np.arange(8), np.arange(8, 24, 2))
    inputs = stream.normal(size=(len(groups), 4)) * stream.uniform(0.5, 2, (8, 4))[groups]
    labels = (inputs * stream.normal(1, 1, (8, 4))[groups]).sum(1)
    data = Arrays(
        inputs=inputs, labels=labels, groups=groups, test_inputs=inputs, test_labels=labels
    )
    local = {"optimizer": {"name": "sgd", "lr": RATE}, **changes.pop("local", {"epochs": 2})}
    usual = {"model": "linear", "batch": 5, "rounds": 6, "dtype": "float64", "tolerance": 0}
    return fp.Experiment(data=data, local=local, **usual | changes)


class Plain:
    """It shares with a run only who holds which data, who is sampled, and the batches."""

    def __init__(self, experiment):
        self.e, roster = experiment, roster_of(experiment)
        self.population, train = roster.population, roster.dataset.train
        self.data = [(train.inputs[s].double(), train.labels[s].double()) for s in roster.shares]
        self.start = torch.zeros(4, dtype=torch.float64)

    def trained(self, source, round, model, correction=0):
        """Its update, and its count of steps."""
        (inputs, labels), local, own = self.data[source], self.e.local, model.clone()
        batches = Batches(len(labels), self.e.batch or len(labels), self.e.seed, source)
        count = local.steps or local.epochs
        numbers = range((round - 1) * count + 1, round * count + 1)
        steps = [b for n in numbers for b in ([batches.at(n)] if local.steps else batches.epoch(n))]
        for batch in steps:
            gradient = inputs[batch].T @ (inputs[batch] @ own - labels[batch]) / len(batch)
            own -= RATE * (gradient + local.proximal * (own - model) + correction)
        return model - own, len(steps)

    def combined(self, rows):
        f = getattr(self.e.rule, "f", 0)
        return torch.from_numpy(
            trim_mean(torch.stack(rows).numpy(), (f + 0.5) / len(rows) * (f > 0))
        )

    def scaffold(self, attack=None):
        """`attack` takes the honest updates, and gives an update and any change of its own."""
        model, control = self.start, torch.zeros_like(self.start)
        controls = [control] * len(self.data)
        for round in range(1, self.e.rounds + 1):
            updates, changes = [], []
            for source in self.population.honest_in(round):
                update, steps = self.trained(source, round, model, control - controls[source])
                new = controls[source] - control + update / (steps * RATE)
                updates.append(update)
                changes.append(new - controls[source])
                controls[source] = new
            honest = torch.stack(updates)
            for source in self.population.attackers_in(round):
                (update, change), (_, steps) = attack(honest), self.trained(source, round, model)
                updates.append(update)
                changes.append(update / (steps * RATE) - control if change is None else change)
            model = model - self.combined(updates)
            control = control + len(updates) / len(self.data) * self.combined(changes)
        return model

    def fednova(self):
        model = self.start
        for round in range(1, self.e.rounds + 1):
            present = self.population.honest_in(round)
            sizes = np.array([len(self.data[source][1]) for source in present])
            each = zip(
                sizes / sizes.sum(), (self.trained(s, round, model) for s in present), strict=True
            )
            weighted = [(share * update / steps, share * steps) for share, (update, steps) in each]
            model = model - sum(steps for _, steps in weighted) * sum(way for way, _ in weighted)
        return model
