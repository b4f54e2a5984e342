"""Users' code of every kind, which draws from a generator of its own choice."""

import random

import numpy as np
import torch
from torch import nn

from fedpoison.clients import Attack, Knowledge
from fedpoison.data.partitions import Partition
from fedpoison.strategies import Aggregate, Rule
from fedpoison.training import Send

OWN = np.random.default_rng(5)
OWN_TORCH = torch.Generator().manual_seed(5)
GENERATORS = ("torch", "numpy", "python", "unseeded numpy", "own numpy", "own torch")


def draw(generator):
    match generator:
        case "torch":
            return float(torch.rand(()))
        case "numpy":
            return np.random.rand()
        case "python":
            return random.random()
        case "unseeded numpy":
            return np.random.default_rng().random()
        case "own numpy":
            return OWN.random()
    return float(torch.rand((), generator=OWN_TORCH))


class DiceyAttack(Attack):
    knows = Knowledge.HONEST_GRADIENTS
    generator: str

    def gradients(self, view):
        return -draw(self.generator) * view.honest.mean()


class DiceyRule(Rule):
    generator: str

    def aggregate(self, gradients, state, context):
        return Aggregate(draw(self.generator) * gradients.mean())


class DiceySend(Send):
    source: str

    def apply(self, row, state, generator):
        return draw(self.source) * row


class DiceyPartition(Partition):
    generator: str

    def split(self, labels, sources, stream):
        return np.array_split(np.argsort([draw(self.generator) for _ in labels]), sources)


class DiceyModule(nn.Module):
    def __init__(self, generator):
        super().__init__()
        self.generator, self.layer = generator, nn.Linear(16, 3)
        self.layer.bias.data.fill_(draw(generator))

    def forward(self, inputs):
        return self.layer(inputs.flatten(1)) * (1 + draw(self.generator))


class DiceyData(torch.utils.data.Dataset):
    def __init__(self, generator):
        self.generator, self.inputs = generator, np.random.default_rng(0).random((60, 1, 4, 4))

    def __len__(self):
        return 60

    def __getitem__(self, place):
        return self.inputs[place] + draw(self.generator), place % 3


def plug_ins(generator):
    """Changes to an experiment's settings."""

    def loss(outputs, labels):
        return draw(generator) * nn.functional.cross_entropy(outputs, labels, reduction="none")

    return [
        {"attack": DiceyAttack(generator=generator)},
        {"strategy": DiceyRule(generator=generator)},
        {"send": DiceySend(source=generator)},
        {"partition": DiceyPartition(generator=generator)},
        {"model": {"name": DiceyModule, "generator": generator}},
        {"data": DiceyData(generator), "model": "mlp(width=3)"},
        {"data": {"name": DiceyData(generator), "lazy": False}, "model": "mlp(width=3)"},
        {"loss": loss},
        {"metrics": {"luck": lambda outputs, labels: draw(generator)}},
    ]
