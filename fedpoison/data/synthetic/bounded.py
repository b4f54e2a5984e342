"""Synthetic sets with bounded features, as Foster, Sekhari and Sridharan (2018) assume."""

import math
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from fedpoison.data.base import Task
from fedpoison.data.synthetic import distributions
from fedpoison.data.synthetic.base import Binary, Synthetic
from fedpoison.data.synthetic.links import LINKS, LinkName
from fedpoison.errors import ConfigError
from fedpoison.settings import NonNegative, Positive, PositiveCount, Word
from fedpoison.support.streams import numpy_stream

_HALF = math.sqrt(0.5)
_DRAWS = 4000


class Bounded(Synthetic):
    """Features in the unit `ball`. βᵀx has the deviation `signal`, and ‖β‖ is the same at any dim.

    For "l2", x = (z·β/‖β‖ + v)/√2, with z uniform in [−1, 1] and v a random unit vector across β:
    with isotropic features the signal would vanish as dim grows. For "linf", x is uniform in the
    cube. With `sparsity`, only that many coefficients, the first, are not zero.
    """

    decay: NonNegative = 0.0
    ball: Annotated[Literal["l2", "linf"], Word] = "l2"
    sparsity: PositiveCount | None = None
    signal: Positive = 1.0

    @model_validator(mode="after")
    def _sparsity_fits(self) -> Self:
        if (self.sparsity or 0) > self.dim:
            raise ConfigError(f"data.sparsity = {self.sparsity} is more than data.dim = {self.dim}")
        return self

    @property
    def true_model(self) -> Tensor:
        truth = super().true_model
        truth[self.sparsity or self.dim :] = 0
        return truth * (self.signal * math.sqrt(6 if self.ball == "l2" else 3) / truth.norm())

    @property
    def memory(self) -> int:
        return super().memory + 12 * _DRAWS * self.dim * (self.ball == "linf")

    def score_distribution(self, device: torch.device) -> distributions.ScoreDistribution:
        truth = self.true_model.to(device)
        if self.ball == "linf":
            return distributions.Drawn(truth, self._inputs(_DRAWS, numpy_stream(0, "population")))
        return distributions.Axial(
            truth, distributions.uniform(_HALF), distributions.sphere(self.dim - 1, _HALF)
        )

    def _inputs(self, count: int, stream: np.random.Generator) -> Tensor:
        shape = (self.dim, count)
        if self.ball == "linf":
            return torch.from_numpy(stream.random(shape, np.float32)).mul_(2).sub_(1).T
        axis = torch.nn.functional.normalize(self.true_model, dim=0).float()
        across = torch.from_numpy(stream.standard_normal(shape, np.float32))
        for _ in range(2):  # the second pass removes what rounding left
            across.addr_(axis, axis @ across, alpha=-1)
        across /= torch.linalg.vector_norm(across, dim=0).clamp(min=1e-30)
        along = torch.from_numpy(stream.uniform(-1, 1, count)).float()
        return across.addr_(axis, along, beta=_HALF, alpha=_HALF).T


class BoundedBinary(Bounded, Binary):
    """Classification in an ℓ2 or ℓ∞ ball: y ~ Bernoulli(link(βᵀx))."""

    name = "bounded-binary"
    link: LinkName = "logistic"

    def _chances(self, scores: Tensor) -> Tensor:
        return LINKS[self.link].chance(scores)


class BoundedReal(Bounded):
    """Regression in an ℓ2 or ℓ∞ ball: y = βᵀx + noise·t, with heavy tails.

    t is Student's, with these `degrees` of freedom. Up to 2 it has no variance, and 1 is Cauchy.
    """

    name = "bounded-real"
    noise: NonNegative = 0.5
    degrees: Annotated[Positive, Field(ge=1)] = 2.0

    @property
    def task(self) -> Task:
        return Task.REGRESSION

    def outcomes(self, scores: Tensor) -> distributions.Outcomes:
        return distributions.noisy(scores, self.noise, self.degrees)

    def _labels(self, scores: np.ndarray, stream: np.random.Generator) -> np.ndarray:
        return scores + self.noise * stream.standard_t(self.degrees, len(scores))
