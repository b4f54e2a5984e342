"""A user's own data, as arrays."""

from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from pydantic import BeforeValidator, model_validator

from fedpoison.data.base import IGNORED, Data, Dataset, Groups, Samples, Task
from fedpoison.errors import ConfigError
from fedpoison.settings.plugins.digests import digest
from fedpoison.support.streams import numpy_stream

_HELD_OUT = 5  # one datum in this many
_MAX_CLASSES = 100_000


def as_numbers(values: Any) -> np.ndarray:
    """An array of finite real numbers, from a tensor, an array or lists."""
    if torch.is_tensor(values) and values.dtype == torch.bfloat16:  # NumPy lacks it
        values = values.float()
    array = values.detach().cpu().numpy() if torch.is_tensor(values) else np.asarray(values)
    if array.dtype.kind not in "biuf" or not array.size or not np.isfinite(array).all():
        raise ValueError("it must hold finite numbers")
    return array


Numbers = Annotated[np.ndarray, BeforeValidator(as_numbers)]


def _names(groups: Any) -> np.ndarray:
    names = groups.cpu().numpy() if torch.is_tensor(groups) else np.asarray(groups)
    if names.ndim != 1 or pd.isna(names).any():
        raise ValueError("it must hold one name or number for each datum, and none may be missing")
    return names if names.dtype.kind in "biuf" else names.astype(str)


Names = Annotated[np.ndarray, BeforeValidator(_names)]


class Arrays(Data):
    """Inputs and labels in memory. Without a test set, a fifth of them are held out as one.

    Labels 0 and 1 are binary, other integers are classes, and floats are a regression's. A datum
    may have a label for each token, of which -100 is ignored. `groups` says whom each datum comes
    from, for `partition="groups"`.

    Examples:
        >>> data = Arrays(inputs=np.eye(10), labels=[0, 1, 2, 1, 0] * 2)
        >>> data.count, data.shape, data.classes
        (8, (10,), 3)
    """

    unshown: ClassVar[tuple[str, ...]] = (
        "inputs",
        "labels",
        "test_inputs",
        "test_labels",
        "origin",
        "groups",
        "test_groups",
        "shifted",
    )
    inputs: Numbers
    labels: Numbers
    test_inputs: Numbers | None = None
    test_labels: Numbers | None = None
    origin: str = "arrays"
    groups: Names | None = None
    test_groups: Names | None = None
    shifted: bool = False  # each token's label is then the one that was given for the next

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        pairs = [(self.inputs, self.labels), (self.test_inputs, self.test_labels)]
        for inputs, labels in pairs[: 1 + any(part is not None for part in pairs[1])]:
            if inputs is None or labels is None:
                raise ConfigError("give both test_inputs and test_labels, or neither")
            alike = (inputs.shape[1:], labels.shape[1:]) == (
                self.inputs.shape[1:],
                self.label_shape,
            )
            if inputs.ndim < 2 or labels.shape[:1] != inputs.shape[:1] or not alike:
                raise ConfigError(
                    f"data need a row of inputs for each label, of one shape in both sets, "
                    f"not inputs {inputs.shape} and labels {labels.shape}"
                )
        self._check_groups()
        if self.count < 1 or (self.test_labels is None and self.count == len(self.labels)):
            few = "one datum is" if self.groups is None else "the groups' data are"
            raise ConfigError(f"{few} too few to hold out a test set")
        low, high = self._labels.min(), self._labels.max()
        if self.task == Task.CLASSES and not 0 <= high < _MAX_CLASSES:
            raise ConfigError(
                f"integer labels are classes, from 0 to at most {_MAX_CLASSES - 1:,}, but these "
                f"run from {low} to {high}. For a regression, give floats"
            )
        return self

    def _check_groups(self) -> None:
        if self.test_groups is not None and (self.groups is None or self.test_labels is None):
            raise ConfigError("test_groups needs `groups`, and a test set")
        for key, labels in (("groups", self.labels), ("test_groups", self.test_labels)):
            groups = getattr(self, key)
            if groups is not None and labels is not None and len(groups) != len(labels):
                raise ConfigError(
                    f"{key} has {len(groups):,} values for {len(labels):,} data: give one for each"
                )

    @property
    def title(self) -> str:
        return self.origin

    @property
    def task(self) -> Task:
        return self._task

    @property
    def count(self) -> int:
        return len(self._split[0])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inputs.shape[1:]

    @property
    def outputs(self) -> int:
        return int(self._labels.max()) + 1 if self.task == Task.CLASSES else 1

    @property
    def label_shape(self) -> tuple[int, ...]:
        return self.labels.shape[1:]

    @property
    def token_count(self) -> int | None:
        return self._token_count

    @property
    def integer_labels(self) -> bool:
        return self.labels.dtype.kind != "f"

    def load(self, seed: int) -> Dataset:
        train, test = self._split
        every = self._samples(np.require(self.inputs, requirements=["C", "W"]), self.labels)
        training = every.selected(torch.from_numpy(train))
        if self.test_inputs is None or self.test_labels is None:
            return Dataset(training, self._samples(self.inputs[test], self.labels[test]))
        return Dataset(training, self._samples(self.test_inputs.copy(), self.test_labels))

    def refreshed(self) -> Self:
        return self.replace()  # it shares its arrays with the caller, who may have edited them

    def grouping(self) -> Groups | None:
        return self._grouping

    def describe(self) -> dict[str, Any]:
        described = {"name": self.title, "shape": self.inputs.shape, "content": self._content}
        if self.groups is not None:
            described["groups"] = digest([self.groups, self.test_groups])
        return described | {"shifted": self.shifted}

    def _samples(self, inputs: np.ndarray, labels: np.ndarray) -> Samples:
        labels = labels.astype(np.int64 if self.task == Task.CLASSES else np.float64)
        if self.shifted:
            labels = np.pad(labels[:, 1:], [(0, 0), (0, 1)], constant_values=IGNORED)
        if inputs.dtype.kind != "f":  # a float32 cannot tell larger ids apart
            inputs = inputs.astype(np.float32 if inputs.max() <= 2**24 else np.float64)
        return Samples(torch.from_numpy(inputs).flatten(1), torch.from_numpy(labels))

    @cached_property
    def _token_count(self) -> int | None:
        sets = [inputs for inputs in (self.inputs, self.test_inputs) if inputs is not None]
        return 1 + max(int(part.max()) for part in sets) if sets[0].dtype.kind in "iu" else None

    @cached_property
    def _task(self) -> Task:
        ignoring = len(self._labels) < sum(np.size(y) for y in self._label_sets)
        if np.isin(self._labels, (0, 1)).all() and not ignoring:
            return Task.BINARY
        return Task.REGRESSION if self._labels.dtype.kind == "f" else Task.CLASSES

    @cached_property
    def _split(self) -> tuple[np.ndarray, np.ndarray]:
        """The places of the training and of the held-out data. Each group gives its own fifth."""
        # Shuffled, since validation data are taken from the end and users' data are often sorted.
        order = numpy_stream(0, "order").permutation(len(self.labels))
        if self.test_labels is not None:
            return order, order[:0]
        if self.groups is None:
            count = len(order) + -len(order) // _HELD_OUT
            return order[:count], order[count:]
        rank = pd.Series(order).groupby(self.groups[order]).cumcount().to_numpy()
        held_out = rank % _HELD_OUT == _HELD_OUT // 2
        return order[~held_out], order[held_out]

    @cached_property
    def _grouping(self) -> Groups | None:
        if self.groups is None:
            return None
        (train, test), (names, places) = self._split, np.unique(self.groups, return_inverse=True)
        tested = places[test] if self.test_labels is None else None
        if self.test_groups is not None:
            tested = pd.Index(names).get_indexer(self.test_groups)  # -1 for a group of strangers
        return Groups(list(map(str, names)), places[train], tested)

    @property
    def _label_sets(self) -> list[np.ndarray]:
        return [labels for labels in (self.labels, self.test_labels) if labels is not None]

    @cached_property
    def _labels(self) -> np.ndarray:
        """Those that count."""
        labels = np.concatenate([labels.ravel() for labels in self._label_sets])
        return labels[labels != IGNORED] if self.label_shape and self.integer_labels else labels

    @cached_property
    def _content(self) -> str:
        return digest([self.inputs, self.labels, self.test_inputs, self.test_labels])
