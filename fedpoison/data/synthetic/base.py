"""Data from a known distribution, labelled by a true linear model."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fedpoison.data.base import Data, Dataset, Samples, Task
from fedpoison.data.synthetic.distributions import Outcomes, ScoreDistribution, coin
from fedpoison.gradients import linalg
from fedpoison.settings import NonNegative, PositiveCount
from fedpoison.support.streams import numpy_stream

_CACHED_BYTES = 1 << 28


class Synthetic(Data):
    """The true model has coefficients β_j ∝ j^(−decay).

    With `heterogeneity`, each source has a true model of its own, that many times ‖β‖ from β in a
    random direction (Hoang, 2024, §5.1). A global model is still measured against β.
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
        stream = numpy_stream(seed, "source", source)
        return self._labelled(samples.inputs, self._shifted(stream), stream).labels

    def _shifted(self, stream: np.random.Generator) -> Tensor:
        truth, offset = self.true_model, torch.from_numpy(stream.standard_normal(self.dim))
        return truth + offset * (self.heterogeneity * truth.norm() / offset.norm())

    @abstractmethod
    def score_distribution(self, device: torch.device) -> ScoreDistribution:
        """How the true score and a model's own are spread over new honest data."""

    @abstractmethod
    def outcomes(self, scores: Tensor) -> Outcomes:
        """The labels that each true score may get."""

    @abstractmethod
    def _inputs(self, count: int, stream: np.random.Generator) -> Tensor:
        """Best stored by coordinate: the first d are then one block, as the kernels read them."""

    @abstractmethod
    def _labels(self, scores: np.ndarray, stream: np.random.Generator) -> np.ndarray: ...

    def _sample(self, count: int, stream: np.random.Generator) -> Samples:
        return self._labelled(self._inputs(count, stream), self.true_model, stream)

    def _labelled(self, inputs: Tensor, truth: Tensor, stream: np.random.Generator) -> Samples:
        scores = linalg.matmul(inputs, truth[:, None])[:, 0]
        return Samples(inputs, torch.from_numpy(self._labels(scores.numpy(), stream)))


class Binary(Synthetic):
    """Each label is a coin's toss, whose chance depends on the true score."""

    @property
    def task(self) -> Task:
        return Task.BINARY

    def outcomes(self, scores: Tensor) -> Outcomes:
        return coin(self._chances(scores))

    def _labels(self, scores: np.ndarray, stream: np.random.Generator) -> np.ndarray:
        chances = self._chances(torch.from_numpy(scores)).numpy()
        return (stream.random(len(scores)) < chances).astype(np.float64)

    @abstractmethod
    def _chances(self, scores: Tensor) -> Tensor: ...


@lru_cache(maxsize=8)
def _true_model(dim: int, decay: float) -> np.ndarray:
    return np.arange(1.0, dim + 1) ** -decay


@lru_cache(maxsize=1)
def _load(data: Synthetic, seed: int) -> Dataset:
    return Dataset(data.draw(data.size, seed, "data"))
