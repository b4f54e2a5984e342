"""The synthetic sets of Hoang, 2024, §4.1, whose statistical error is known exactly."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PrivateAttr
from torch import Tensor

from fedpoison.data.base import Task
from fedpoison.data.synthetic import distributions
from fedpoison.data.synthetic.base import Binary, Synthetic
from fedpoison.settings import NonNegative
from fedpoison.support.streams import numpy_stream

_QUADRATURE = torch.from_numpy(np.array(np.polynomial.legendre.leggauss(64)))
_ROOT_TWO_PI = (2 * np.pi) ** 0.5


class Gaussian(Synthetic):
    """x ~ N(0, I) and β_j = j^(−decay)."""

    _own_model: Tensor | None = PrivateAttr(None)

    @property
    def true_model(self) -> Tensor:
        return super().true_model if self._own_model is None else self._own_model

    def at_source(self, source: int, seed: int) -> "Gaussian":
        if not self.heterogeneity:
            return self
        theirs = self.replace(heterogeneity=0)
        theirs._own_model = self._shifted(numpy_stream(seed, "source", source))
        return theirs

    @abstractmethod
    def error_of(self, dim: int, device: torch.device) -> Callable[[Tensor], Tensor]:
        """The expected loss, on a new honest datum, of a linear model of the first features."""

    def score_distribution(self, device: torch.device) -> distributions.ScoreDistribution:
        return distributions.Axial(
            self.true_model.to(device), distributions.normal(), distributions.normal()
        )

    def _inputs(self, count: int, stream: np.random.Generator) -> Tensor:
        return torch.from_numpy(stream.standard_normal((self.dim, count), dtype=np.float32)).T


class LinearData(Gaussian):
    """Synthetic regression: y = βᵀx + noise·N(0, 1).

    The error is ‖α − β‖² + noise² (Proposition 3).
    """

    name = "linear"
    noise: NonNegative = 0.0

    @property
    def task(self) -> Task:
        return Task.REGRESSION

    def _labels(self, scores: np.ndarray, stream: np.random.Generator) -> np.ndarray:
        return scores + self.noise * stream.standard_normal(len(scores))

    def outcomes(self, scores: Tensor) -> distributions.Outcomes:
        return distributions.noisy(scores, self.noise, np.inf)

    def error_of(self, dim: int, device: torch.device) -> Callable[[Tensor], Tensor]:
        truth = self.true_model[:dim].to(device)
        rest = float(self.true_model[dim:].square().sum()) + self.noise**2
        return lambda weights: (truth - weights).square_().sum().add_(rest)


class LogisticData(Gaussian, Binary):
    """Synthetic classification: y ~ Bernoulli(σ(βᵀx)), then flipped with probability `noise`.

    The error is the expected cross-entropy.
    """

    name = "logistic"
    noise: Annotated[float, Field(ge=0, le=0.5)] = 0.0

    def _chances(self, scores: Tensor) -> Tensor:
        return self.noise + (1 - 2 * self.noise) * scores.sigmoid()

    def error_of(self, dim: int, device: torch.device) -> Callable[[Tensor], Tensor]:
        # The loss is softplus(s) − y·s, and by Stein's lemma E[σ(βᵀx)·αᵀx] = αᵀβ·E[σ'(βᵀx)].
        scores, masses = _half_normal(self.true_model.norm(), _QUADRATURE)
        slope = (1 - 2 * self.noise) * masses @ (scores.sigmoid() * (-scores).sigmoid())
        pull, quadrature = (slope * self.true_model[:dim]).to(device), _QUADRATURE.to(device)

        def error(weights: Tensor) -> Tensor:
            length = weights.double().norm()
            scores, masses = _half_normal(length, quadrature)
            softplus = length / _ROOT_TWO_PI + masses @ (-scores).exp().log1p()
            return softplus - pull @ weights.double()

        return error


def _half_normal(deviation: Tensor, quadrature: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes and masses for E[g(|s|)] with s ~ N(0, deviation²), where g falls like exp(−|s|).

    Gauss-Hermite nodes would step over g once the deviation is large, as poison makes it.
    """
    reach = 40 / deviation.clamp(min=40 / 9)
    points = (quadrature[0] + 1) * (reach / 2)
    return deviation * points, quadrature[1] * (reach / _ROOT_TWO_PI) * (points.square() / -2).exp()
