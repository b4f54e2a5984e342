"""The interface of a data set."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Subset

from fedpoison.data.fields import Field
from fedpoison.data.splits import splits_in, train_and_test
from fedpoison.errors import ConfigError
from fedpoison.gradients import linalg
from fedpoison.gradients.forms.features import Features
from fedpoison.settings import Component
from fedpoison.settings.plugins.holdings import seeded_for
from fedpoison.support.streams import numpy_stream

EXAMPLES = 8
IGNORED = -100  # as a token's label, as in PyTorch


class Task(StrEnum):
    """What a data set's labels are.

    Examples:
        >>> print(Task.BINARY)
        labels 0 and 1
    """

    REGRESSION = "real labels"
    BINARY = "labels 0 and 1"
    CLASSES = "class labels"


class Samples:
    """(n, k) inputs and their labels: (n,), or (n, tokens) with one for each token.

    Those that an attack is given to poison have (n,) `owners`: which attacker, from 0, holds each.

    Examples:
        >>> len(Samples(torch.zeros(8, 2), torch.arange(8)).part(2, 5))
        3
    """

    is_lazy = False
    owners: Tensor | None = None

    def __init__(self, inputs: Tensor | Features, labels: Tensor) -> None:
        self.features = inputs if isinstance(inputs, Features) else Features(inputs)
        self.labels = labels

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def inputs(self) -> Tensor:
        """(n, k): each input, flattened."""
        return self.features.matrix

    def take(self, index: Tensor) -> "Samples":
        """A copy of the data at these places."""
        index = index.to(self.labels.device, non_blocking=index.is_cpu)
        return Samples(self.features.take(index), self.labels[index])

    def selected(self, index: Tensor) -> "Samples":
        """As `take`, for many data of which a step may use only a few."""
        if not self.inputs.is_contiguous():
            return self.take(index)
        return _Selection(self.features, index, self.labels[index])

    def part(self, start: int, stop: int) -> "Samples":
        """A view of consecutive data."""
        return Samples(self.inputs[start:stop], self.labels[start:stop])

    def copy(self) -> "Samples":
        """One that may be changed."""
        return Samples(self.inputs.clone(), self.labels.clone())

    def stored_by_row(self) -> "Samples":
        """With each input in one piece of memory."""
        return Samples(self.inputs.contiguous(), self.labels)

    # Lazy samples, which are not in memory, differ in these three.

    def read(self, step: int) -> "Samples":
        """As a step of training gets them."""
        return self

    def mapped(self, change: Callable[["Samples"], "Samples"]) -> "Samples":
        """Changed by a function, now or as they are read."""
        return change(self)

    def chunks(self, size: int | None = None) -> Iterator["Samples"]:
        """As a test gets them, by default in as few parts as fit in memory."""
        if size is None:
            return iter([self])
        return (self.part(start, start + size) for start in range(0, len(self), size))


class _Selection(Samples):
    """Rows of a pool, which are copied only if all of them are asked for at once."""

    def __init__(self, pool: Features, places: Tensor, labels: Tensor) -> None:
        self._pool, self._places, self.labels = pool, places, labels

    @cached_property
    def features(self) -> Features:  # type: ignore[override]
        return Features(linalg.take(self._pool.matrix, self._places))

    def take(self, index: Tensor) -> Samples:
        return Samples(self._pool.take(self._places[index]), self.labels[index])

    def selected(self, index: Tensor) -> Samples:
        return _Selection(self._pool, self._places[index], self.labels[index])

    def part(self, start: int, stop: int) -> Samples:
        return _Selection(self._pool, self._places[start:stop], self.labels[start:stop])

    def stored_by_row(self) -> Samples:
        return self

    def mapped(self, change: Callable[[Samples], Samples]) -> Samples:
        tried = change(Samples(first := self._pool.matrix[:1], self.labels))
        if tried.inputs.is_cpu and tried.inputs.is_set_to(first):  # it leaves inputs as they are
            return _Selection(self._pool, self._places, tried.labels)
        return change(Samples(linalg.take(self._pool.matrix, self._places), self.labels))


@dataclass(frozen=True)
class Dataset:
    """What `Data.load` gives: training data, and test data if there are any.

    Examples:
        >>> Dataset(train=Samples(torch.zeros(8, 2), torch.zeros(8))).test is None
        True
    """

    train: Samples
    test: Samples | None = None


class Groups(NamedTuple):
    """Each datum's group, as a place in `names`, in the order of the loaded data."""

    names: list[str]
    train: np.ndarray
    test: np.ndarray | None


class Data(Component):
    """A recipe for a data set. Its size and shape are known before it is loaded.

    Examples:
        >>> class Circle(Data):
        ...     @property
        ...     def task(self): return Task.BINARY
        ...     @property
        ...     def count(self): return 100
        ...     @property
        ...     def shape(self): return (2,)
        ...     def load(self, seed):
        ...         x = torch.randn(120, 2, generator=torch.Generator().manual_seed(seed))
        ...         both = Samples(x, (x.norm(dim=1) > 1).double())
        ...         return Dataset(both.part(0, 100), both.part(100, 120))
        >>> len(Circle().load(seed=0).train)
        100
    """

    kind = "data"
    group = "data"

    @classmethod
    def resolve(cls, spec: Any) -> Self:
        if isinstance(spec, Mapping) and spec.get("name") is None and (splits := splits_in(spec)):
            keys = {key: value for key, value in spec.items() if key not in splits}
            spec = {**keys, "name": train_and_test(splits)}
        if isinstance(spec, list) and spec and isinstance(spec[0], tuple):  # of (input, label)
            spec = Subset(spec, range(len(spec)))  # type: ignore[arg-type]
        return super().resolve(spec)

    @property
    @abstractmethod
    def task(self) -> Task:
        """The kind of its labels."""

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of honest training data."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of one input, before it is flattened. Several inputs of a datum make one flat row."""

    @property
    def fields(self) -> tuple[Field, ...]:
        """A datum's inputs."""
        kind: Any = "integer" if self.integer_inputs else "float"
        return (Field(None, self.shape, kind, 0, self.token_count),)

    @property
    def width(self) -> int:
        """The count of numbers in one input."""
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
    def label_shape(self) -> tuple[int, ...]:
        """Of one datum's labels: () for a single one."""
        return ()

    @property
    def label_axis(self) -> int | None:
        """k, if single labels were given as (n, k): in a column, or one-hot."""
        return None

    @property
    def token_count(self) -> int | None:
        """One more than the largest input, if they are integers. They load as floats even so."""
        return None

    @property
    def integer_inputs(self) -> bool:
        """Whether inputs are integers, such as token ids."""
        return self.token_count is not None

    @property
    def integer_labels(self) -> bool:
        """Whether a loss is given its labels as integers."""
        return self.task == Task.CLASSES

    @property
    def in_memory(self) -> int:
        """How many of the training data are held at once."""
        return self.count

    def tokens_of(self, text: str) -> list[int]:
        """The ids that stand for a text in the inputs."""
        raise ConfigError(f"data {self.title!r} cannot spell a text: give a list of token ids")

    def grouping(self) -> Groups | None:
        """Who the data come from, if that is known."""
        return None

    @property
    def memory(self) -> int:
        """The bytes that `load` needs."""
        return 4 * self.in_memory * self.width

    def refreshed(self) -> "Data":
        """The same recipe, after any edit to the files or the arrays that it was made from."""
        return self

    def prepare(self) -> None:
        """Fetch whatever `load` will need, or raise a ConfigError."""

    @abstractmethod
    def load(self, seed: int) -> Dataset:
        """The data, on the CPU."""

    def draw(self, count: int, seed: int, purpose: str) -> Samples:
        """Data for someone other than the honest clients, from a random stream of their own.

        A finite set has no new data to give, so these are copies of training data.
        """
        with seeded_for([self], seed, "loading")():
            return copies(self.load(seed).train, count, seed, purpose)

    @cached_property
    def _examples(self) -> Samples:
        """A few, on which a user's module and loss are tried."""
        return self.draw(EXAMPLES, 0, "trial").read(0).copy()

    def origins(self) -> np.ndarray:
        """For each training datum as it is loaded, its place among those that were given."""
        return np.arange(self.count)

    def at_source(self, source: int, seed: int) -> "Data":
        """Their distribution at one source, if it has its own and that is known."""
        return self

    def labels_at(self, samples: Samples, source: int, seed: int) -> Tensor:
        """How a source labels its share of the data."""
        return samples.labels


def copies(samples: Samples, count: int, seed: int, purpose: str) -> Samples:
    """A random choice, with repeats only if there are too few."""
    index = numpy_stream(seed, purpose).choice(len(samples), count, count > len(samples))
    return samples.take(torch.from_numpy(index))
