"""Seeded rounds of a small network, on which the defences and their authors' code were run."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
import torch
from torch.nn import functional

from fedpoison.strategies import Context
from fedpoison.strategies.context import Evaluated

SHAPES = {"hidden.weight": (12, 20), "hidden.bias": (12,), "out.weight": (8, 12), "out.bias": (8,)}
SIZES = [prod(shape) for shape in SHAPES.values()]
DIM, ROUNDS, RATE = sum(SIZES), 8, 0.05


def normal(seed, *shape):
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape))


@dataclass(frozen=True)
class Network:
    """An evaluator. Its batches and its noise follow the generator, as a run's do."""

    inputs: torch.Tensor

    def __call__(self, parameters):
        parts = zip(parameters.split(SIZES), SHAPES.values(), strict=True)
        first, bias, second, offset = (part.view(shape) for part, shape in parts)
        outputs = (self.inputs @ first.T + bias).tanh() @ second.T + offset
        return Evaluated(functional.cross_entropy(outputs, self.labels), outputs)

    @property
    def labels(self):
        return self.inputs[:, :8].argmax(1)

    def on_batch(self, count, generator):
        return Network(self.inputs[torch.randperm(len(self.inputs), generator=generator)[:count]])

    def on_noise(self, count, generator):
        return Network(torch.rand(count, 20, generator=generator).double())


def network_round(round, rate=1.0):
    """Twenty rows, of which the last six resemble each other and dwell on one class."""
    rng = np.random.default_rng([1, round])
    own = normal(2, 20, DIM) + normal(3, DIM) * normal(4, 20, 1).abs()
    own[14:] = 0.3 * own[14:] + 2 * normal(5, DIM) + 0.2 * (round % 4)
    own[14:, -20:-8] *= 6
    rows = (own + torch.tensor(rng.standard_normal((20, DIM)))) / 30
    rows *= torch.tensor(rng.lognormal(0, 0.1 * round, (20, 1)))
    context = Context(
        round=round,
        ids=torch.arange(20),
        sizes=torch.tensor(rng.integers(1, 99, 20)).double(),
        parameters=(normal(6, DIM) + 0.1 * normal([7, round], DIM)) / 3,
        shapes=SHAPES,
        evaluate=Network(normal(8, 100, 20)),
    )
    return rows, replace(context, rate=rate)


def quadratic_round(round, parameters, count=300, attackers=60):
    """Gradients of as many quadratics. From round 25, the first few are noisier."""
    rows = (parameters - normal(9, count, 30)) * (1 + normal(10, 30).abs())
    noise = 0.01 * normal([11, round], count, 30)
    noise[:attackers] *= 2 if round >= 25 else 1
    shapes = {"weight": (1, 30)}
    ids = torch.arange(count)
    return rows + noise, Context(round=round, ids=ids, parameters=parameters, shapes=shapes)


def digest(vector):
    """Three random projections, which stand for a vector in the stored numbers."""
    return (normal(0, 3, len(vector)) @ torch.as_tensor(vector).double()).tolist()
