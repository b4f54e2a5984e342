"""The interface of a data set."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from enum import StrEnum

import torch
from torch import Tensor

from fedpoison.gradients.features import Features
from fedpoison.settings import Component
from fedpoison.support.streams import numpy_stream


class Task(StrEnum):
    REGRESSION = "real labels"
    BINARY = "labels 0 and 1"
    CLASSES = "class labels"


class Samples:
    """(n, k) inputs and their (n,) labels."""

    def __init__(self, inputs: Tensor | Features, labels: Tensor) -> None:
        self.features = inputs if isinstance(inputs, Features) else Features(inputs)
        self.labels = labels

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def inputs(self) -> Tensor:
        return self.features.matrix

    def take(self, index: Tensor) -> "Samples":
        index = index.to(self.labels.device, non_blocking=index.is_cpu)
        return Samples(self.features.take(index), self.labels[index])

    def part(self, start: int, stop: int) -> "Samples":
        return Samples(self.inputs[start:stop], self.labels[start:stop])

    def copy(self) -> "Samples":
        return Samples(self.inputs.clone(), self.labels.clone())

    def stored_by_row(self) -> "Samples":
        return Samples(self.inputs.contiguous(), self.labels)


@dataclass(frozen=True)
class Dataset:
    train: Samples
    test: Samples | None = None


class Data(Component):
    """A recipe for a data set. Its size and shape are known before it is loaded."""

    kind = "data"
    group = "data"

    @property
    @abstractmethod
    def task(self) -> Task: ...

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of honest training data."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of one input, before it is flattened."""

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def outputs(self) -> int:
        """The number of scores that a model gives for each input."""
        return 1

    @property
    def classes(self) -> int | None:
        """The number of classes, or None for regression."""
        return None if self.task == Task.REGRESSION else max(2, self.outputs)

    @property
    def memory(self) -> int:
        """The bytes that `load` needs."""
        return 4 * self.count * self.width

    def prepare(self) -> None:
        """Fetch whatever `load` will need, or raise a ConfigError."""

    @abstractmethod
    def load(self, seed: int) -> Dataset:
        """The data, on the CPU."""

    def draw(self, count: int, seed: int, purpose: str) -> Samples:
        """Data for someone other than the honest clients, from a random stream of their own.

        A finite set has no new data to give, so these are copies of training data.
        """
        return copies(self.load(seed).train, count, seed, purpose)

    def labels_at(self, samples: Samples, source: int, seed: int) -> Tensor:
        """How a source labels its share of the data."""
        return samples.labels


def copies(samples: Samples, count: int, seed: int, purpose: str) -> Samples:
    """A random choice, with repeats only if there are too few."""
    index = numpy_stream(seed, purpose).choice(len(samples), count, count > len(samples))
    return samples.take(torch.from_numpy(index))
