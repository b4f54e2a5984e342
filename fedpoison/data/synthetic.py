"""The paper's synthetic sets, whose statistical error is known exactly."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from scipy.special import expit
from torch import Tensor

from fedpoison.data.base import Data, Dataset, Samples, Task
from fedpoison.gradients import linalg
from fedpoison.settings import NonNegative, PositiveCount
from fedpoison.streams import numpy_stream

_CACHED_BYTES = 1 << 28
_QUADRATURE = torch.from_numpy(np.array(np.polynomial.legendre.leggauss(64)))
_ROOT_TWO_PI = (2 * np.pi) ** 0.5


class Synthetic(Data):
    """x ~ N(0, I), labelled by the true model β_j = j^(−decay). Hoang, 2024, §4.1.

    With `heterogeneity`, each source has a true model of its own, that many times ‖β‖ from β in a
    random direction (§5.1). The error is still measured against β.
    """

    size: PositiveCount = 5000
    dim: PositiveCount = 1000
    decay: NonNegative = 0.5
    heterogeneity: NonNegative = 0.0

    @property
    def count(self) -> int:
        return self.size

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.dim,)

    @property
    def true_model(self) -> Tensor:
        return torch.from_numpy(_true_model(self.dim, self.decay).copy())

    def load(self, seed: int) -> Dataset:
        # A sweep asks for one data set many times in a row.
        load = _load if self.memory <= _CACHED_BYTES else _load.__wrapped__
        return load(self, seed)

    def draw(self, count: int, seed: int, purpose: str) -> Samples:
        return self._sample(count, numpy_stream(seed, purpose))

    def stream(self, seed: int) -> Iterator[Samples]:
        """`size` data in chunks that fit in the cache, for a set too large to hold."""
        stream, step = numpy_stream(seed, "data"), linalg.rows_per_chunk(self.dim)
        for start in range(0, self.size, step):
            yield self._sample(min(step, self.size - start), stream)

    def labels_at(self, samples: Samples, source: int, seed: int) -> Tensor:
        if not self.heterogeneity:
            return samples.labels
        stream, truth = numpy_stream(seed, "source", source), self.true_model
        offset = torch.from_numpy(stream.standard_normal(self.dim))
        own = truth + offset * (self.heterogeneity * truth.norm() / offset.norm())
        return self._labelled(samples.inputs, own, stream).labels

    @abstractmethod
    def error_of(self, dim: int, device: torch.device) -> Callable[[Tensor], Tensor]:
        """The expected loss, on a new honest datum, of a linear model of the first features."""

    def _sample(self, count: int, stream: np.random.Generator) -> Samples:
        # Stored by coordinate: the first d are then one block, in the order that the kernels read.
        inputs = torch.from_numpy(stream.standard_normal((self.dim, count), dtype=np.float32)).T
        return self._labelled(inputs, self.true_model, stream)

    def _labelled(self, inputs: Tensor, truth: Tensor, stream: np.random.Generator) -> Samples:
        scores = linalg.matmul(inputs, truth[:, None])[:, 0]
        return Samples(inputs, torch.from_numpy(self._labels(scores.numpy(), stream)))

    @abstractmethod
    def _labels(self, scores: np.ndarray, stream: np.random.Generator) -> np.ndarray: ...


class LinearData(Synthetic):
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

    def error_of(self, dim: int, device: torch.device) -> Callable[[Tensor], Tensor]:
        truth = self.true_model[:dim].to(device)
        rest = float(self.true_model[dim:].square().sum()) + self.noise**2
        return lambda weights: (truth - weights).square_().sum().add_(rest)


class LogisticData(Synthetic):
    """Synthetic classification: y ~ Bernoulli(σ(βᵀx)), then flipped with probability `noise`.

    The error is the expected cross-entropy.
    """

    name = "logistic"
    noise: Annotated[float, Field(ge=0, le=0.5)] = 0.0

    @property
    def task(self) -> Task:
        return Task.BINARY

    def _labels(self, scores: np.ndarray, stream: np.random.Generator) -> np.ndarray:
        chance = self.noise + (1 - 2 * self.noise) * expit(scores)
        return (stream.random(len(scores)) < chance).astype(np.float64)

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


@lru_cache(maxsize=8)
def _true_model(dim: int, decay: float) -> np.ndarray:
    return np.arange(1.0, dim + 1) ** -decay


@lru_cache(maxsize=1)
def _load(data: Synthetic, seed: int) -> Dataset:
    return Dataset(data.draw(data.size, seed, "data"))
