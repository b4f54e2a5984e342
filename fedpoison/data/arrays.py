"""A user's own data: arrays, or any torch Dataset."""

from functools import cached_property, lru_cache
from typing import Annotated, Any, Self

import numpy as np
import torch
from pydantic import BeforeValidator, model_validator
from torch.utils import data as torch_data

from fedpoison.data.base import Data, Dataset, Samples, Task
from fedpoison.errors import ConfigError
from fedpoison.settings.digests import digest
from fedpoison.settings.plugins import explained
from fedpoison.support.streams import numpy_stream, seeded

_HELD_OUT = 5  # one datum in this many
_MAX_CLASSES = 100_000


def _numbers(values: Any) -> np.ndarray:
    if torch.is_tensor(values) and values.dtype == torch.bfloat16:  # NumPy lacks it
        values = values.float()
    array = values.detach().cpu().numpy() if torch.is_tensor(values) else np.asarray(values)
    if array.dtype.kind not in "biuf" or not array.size or not np.isfinite(array).all():
        raise ValueError("it must hold finite numbers")
    return array


Numbers = Annotated[np.ndarray, BeforeValidator(_numbers)]


class Arrays(Data):
    """Inputs and labels in memory. Without a test set, a fifth of them are held out as one.

    Labels 0 and 1 are binary, other integers are classes, and floats are a regression's.
    """

    unshown = ("inputs", "labels", "test_inputs", "test_labels", "origin")
    inputs: Numbers
    labels: Numbers
    test_inputs: Numbers | None = None
    test_labels: Numbers | None = None
    origin: str = "arrays"

    @classmethod
    def adopt(cls, source: Any, parameters: dict[str, Any]) -> Data | None:
        """From a torch Dataset, a (train, test) pair of them, or what makes either."""
        return _read(_Same(source, parameters)) if callable(source) or _datasets(source) else None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        pairs = [(self.inputs, self.labels), (self.test_inputs, self.test_labels)]
        for inputs, labels in pairs[: 1 + any(part is not None for part in pairs[1])]:
            if inputs is None or labels is None:
                raise ConfigError("give both test_inputs and test_labels, or neither")
            if inputs.ndim < 2 or labels.shape != (len(inputs),) or inputs.shape[1:] != self.shape:
                raise ConfigError(
                    f"data need a row of inputs for each label, of one shape in both sets, "
                    f"not inputs {inputs.shape} and labels {labels.shape}"
                )
        if self.count < 1:
            raise ConfigError("one datum is too few to hold out a test set")
        low, high = self._labels.min(), self._labels.max()
        if self.task == Task.CLASSES and not 0 <= low <= high < _MAX_CLASSES:
            raise ConfigError(
                f"integer labels are classes, from 0 to at most {_MAX_CLASSES - 1:,}, but these "
                f"run from {low} to {high}. For a regression, give floats"
            )
        return self

    @property
    def title(self) -> str:
        return self.origin

    @property
    def task(self) -> Task:
        if np.isin(self._labels, (0, 1)).all():
            return Task.BINARY
        return Task.REGRESSION if self._labels.dtype.kind == "f" else Task.CLASSES

    @property
    def count(self) -> int:
        total = len(self.labels)
        return total - (-(-total // _HELD_OUT) if self.test_labels is None else 0)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inputs.shape[1:]

    @property
    def outputs(self) -> int:
        return int(self._labels.max()) + 1 if self.task == Task.CLASSES else 1

    def load(self, seed: int) -> Dataset:
        # Shuffled, since validation data are taken from the end and users' data are often sorted.
        train, test = np.split(numpy_stream(0, "order").permutation(len(self.labels)), [self.count])
        training = self._samples(self.inputs[train], self.labels[train])
        if self.test_inputs is None or self.test_labels is None:
            return Dataset(training, self._samples(self.inputs[test], self.labels[test]))
        return Dataset(training, self._samples(self.test_inputs.copy(), self.test_labels))

    def describe(self) -> dict[str, Any]:
        return {"name": self.title, "shape": self.inputs.shape, "content": self._content}

    def _samples(self, inputs: np.ndarray, labels: np.ndarray) -> Samples:
        labels = labels.astype(np.int64 if self.task == Task.CLASSES else np.float64)
        inputs = inputs if inputs.dtype.kind == "f" else inputs.astype(np.float32)
        return Samples(torch.from_numpy(inputs).flatten(1), torch.from_numpy(labels))

    @cached_property
    def _labels(self) -> np.ndarray:
        return np.concatenate([y for y in (self.labels, self.test_labels) if y is not None])

    @cached_property
    def _content(self) -> str:
        return digest([self.inputs, self.labels, self.test_inputs, self.test_labels])


class _Same:
    """Equal for one object with equal parameters, so that a sweep reads its data once."""

    def __init__(self, source: Any, parameters: dict[str, Any]) -> None:
        self.source, self.parameters = source, parameters

    def __hash__(self) -> int:
        return hash((id(self.source), digest(self.parameters)))

    def __eq__(self, other: object) -> bool:
        return hash(self) == hash(other)


def _datasets(thing: Any) -> list[Any]:
    parts = list(thing) if isinstance(thing, tuple | list) and len(thing) == 2 else [thing]
    return parts if all(isinstance(part, torch_data.Dataset) for part in parts) else []


@lru_cache(maxsize=2)
def _read(request: _Same) -> Arrays:
    source = request.source
    code = source if callable(source) else type(_datasets(source)[0])
    if request.parameters and not callable(source):
        raise ConfigError(f"a Dataset object takes no keys: {', '.join(request.parameters)}")
    with explained(f"data {code.__name__!r}", code), seeded(0, "transforms"):
        made = source(**request.parameters) if callable(source) else source
        if not _datasets(made):
            raise TypeError(f"it gave {type(made).__name__}, not a Dataset or a pair of them")
        columns = []
        for dataset in _datasets(made):
            inputs, labels = zip(*torch_data.DataLoader(dataset, batch_size=1024), strict=True)
            columns += [torch.cat(inputs), torch.cat(labels).squeeze(-1)]
    return Arrays(**dict(zip(Arrays.unshown, columns, strict=False)), origin=code.__name__)
