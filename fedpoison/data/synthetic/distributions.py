"""Distributions of scores and labels, as nodes with masses, so that an expectation is a sum."""

from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
import torch
from scipy import linalg, special
from torch import Tensor
from torch.nn.functional import pad

_NODES, _NOISE_NODES = 24, 96


class Quadrature(NamedTuple):
    """Points and masses that stand for a distribution in an integral."""

    nodes: np.ndarray
    masses: np.ndarray


class Outcomes(NamedTuple):
    """(m, k) labels for m true scores, and their chances."""

    labels: Tensor
    chances: Tensor


class ScoreDistribution(Protocol):
    """m cases, each with a true score and a mass. It is `exact` unless they are random draws."""

    true_scores: Tensor
    masses: Tensor
    exact: bool

    def scores(self, weights: Tensor) -> Tensor:
        """In each case, the score of a linear model of the first features."""


class Axial:
    """For features that look the same in every direction across the true model.

    `along` is the law of their coordinate along it, and `across` of any one across it.
    """

    exact = True

    def __init__(self, truth: Tensor, along: Quadrature, across: Quadrature) -> None:
        grid = np.array(np.meshgrid(along.nodes, across.nodes, indexing="ij")).reshape(2, -1)
        self._along, self._across = torch.from_numpy(grid).to(truth)
        self._axis, self.true_scores = truth / truth.norm(), truth.norm() * self._along
        self.masses = torch.from_numpy(np.outer(along.masses, across.masses).ravel()).to(truth)

    def scores(self, weights: Tensor) -> Tensor:
        weights = pad(weights.double(), (0, len(self._axis) - len(weights)))
        length = weights @ self._axis
        # The small term gives the root a derivative on the axis itself.
        spread = ((weights - length * self._axis).square().sum() + 1e-14).sqrt()
        return length * self._along + spread * self._across


class Drawn:
    """For any features, from a sample of them."""

    exact = False

    def __init__(self, truth: Tensor, inputs: Tensor) -> None:
        self._inputs = inputs.to(truth.device, torch.float64)
        self.true_scores = self._inputs @ truth
        self.masses = torch.full_like(self.true_scores, 1 / len(inputs))

    def scores(self, weights: Tensor) -> Tensor:
        return self._inputs[:, : len(weights)] @ weights.double()


def normal() -> Quadrature:
    """The standard normal distribution."""
    nodes, masses = special.roots_hermitenorm(2 * _NODES)
    return Quadrature(nodes, masses / masses.sum())


def uniform(reach: float) -> Quadrature:
    """The uniform distribution on [−reach, reach]."""
    nodes, masses = special.roots_legendre(_NODES)
    return Quadrature(reach * nodes, masses / 2)


def sphere(dim: int, radius: float) -> Quadrature:
    """One coordinate of a uniform point on a sphere in `dim` dimensions.

    By Golub and Welsch's method, since SciPy's Gegenbauer weights overflow in high dimension.
    """
    if dim < 2:
        return Quadrature(np.array([-radius, radius]) * dim, np.full(2, 0.5))
    k = np.arange(2, _NODES)
    squares = [1 / dim, *(k * (k + dim - 3) / ((2 * k + dim - 2) * (2 * k + dim - 4)))]
    nodes, vectors = linalg.eigh_tridiagonal(np.zeros(_NODES), np.sqrt(squares))
    return Quadrature(radius * nodes, vectors[0] ** 2)


def coin(chances: Tensor) -> Outcomes:
    """The labels 0 and 1, where 1 has these chances."""
    labels = torch.stack([torch.zeros_like(chances), torch.ones_like(chances)], 1)
    return Outcomes(labels, torch.stack([1 - chances, chances], 1))


def noisy(scores: Tensor, scale: float, degrees: float) -> Outcomes:
    """Scores plus Student's t, which is normal with infinite `degrees` of freedom."""
    nodes, masses = (torch.tensor(part).to(scores) for part in _student(degrees))
    return Outcomes(scores[:, None] + scale * nodes, masses.expand(len(scores), -1))


@lru_cache(maxsize=8)
def _student(degrees: float) -> Quadrature:
    """At Gauss-Legendre quantiles, which need no finite moment."""
    points, masses = special.roots_legendre(_NOISE_NODES)
    return Quadrature(
        np.sign(points) * -special.stdtrit(degrees, (1 - abs(points)) / 2), masses / 2
    )
