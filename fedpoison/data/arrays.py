"""A user's own data, as arrays."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from pydantic import AfterValidator, BeforeValidator, model_validator

from fedpoison.data.base import EXAMPLES, IGNORED, Data, Dataset, Groups, Samples, Task
from fedpoison.data.fields import Field, Named, fields_of, packed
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


def _inputs(given: Any) -> np.ndarray | Named:
    if not isinstance(given, Mapping):
        return as_numbers(given)
    if not given:
        raise ValueError("it must hold at least one input")
    return {key: as_numbers(values) for key, values in given.items()}


Inputs = Annotated[Any, AfterValidator(_inputs)]


def named(inputs: np.ndarray | Named) -> Named:
    """A single input goes by its place."""
    return inputs if isinstance(inputs, Mapping) else {0: inputs}


def unnamed(inputs: Named) -> np.ndarray | Named:
    """The other way."""
    return inputs[0] if [*inputs] == [0] else inputs


class Arrays(Data):
    """Inputs and labels in memory. Without a test set, a fifth of them are held out as one.

    `inputs` is an array, or a dict of arrays that go to a module by their names. Labels 0 and 1 are
    binary, other integers are classes, and floats are a regression's, unless the model shows
    otherwise. A datum may have a label for each token, of which -100 is ignored. `groups` says whom
    each datum comes from, for `partition="groups"`.

    Examples:
        >>> data = Arrays(inputs=np.eye(10), labels=[0, 1, 2, 1, 0] * 2)
        >>> data.count, data.shape, data.classes
        (8, (10,), 3)
    """

    unshown: ClassVar[tuple[str, ...]] = (
        *("inputs", "labels", "test_inputs", "test_labels", "origin"),
        *("groups", "test_groups", "group_order", "shifted", "read_as", "one_hot"),
    )
    inputs: Inputs
    labels: Numbers
    test_inputs: Inputs | None = None
    test_labels: Numbers | None = None
    origin: str = "arrays"
    groups: Names | None = None
    test_groups: Names | None = None
    group_order: Names | None = None  # in which they are numbered, if not the sorted one
    shifted: bool = False  # each token's label is then the one that was given for the next
    # An experiment sets these two, where its model shows what the labels alone do not.
    read_as: Task | None = None
    one_hot: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.test_inputs is None) != (self.test_labels is None):
            raise ConfigError("give both test_inputs and test_labels, or neither")
        first = named(self.inputs)
        for inputs, labels in zip(self._input_sets, (self.labels, self.test_labels), strict=False):
            assert labels is not None
            if inputs.keys() != first.keys():
                raise ConfigError(f"the test set has the inputs {[*inputs]}, and not {[*first]}")
            for key, values in inputs.items():
                alike = (values.shape[1:], labels.shape[1:]) == (
                    first[key].shape[1:],
                    self.labels.shape[1:],
                )
                is_row = values.ndim > (1 if len(first) == 1 else 0)
                if not (is_row and alike) or labels.shape[:1] != values.shape[:1]:
                    raise ConfigError(
                        f"data need a row of inputs for each label, of one shape in both sets, "
                        f"not inputs {values.shape} and labels {labels.shape}"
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
    def fields(self) -> tuple[Field, ...]:
        return self._fields

    @property
    def shape(self) -> tuple[int, ...]:
        fields = self.fields
        return fields[0].shape if len(fields) == 1 else (fields[-1].columns.stop,)

    @property
    def outputs(self) -> int:
        return (
            max(self.label_axis or 2, 2, int(self._labels.max()) + 1)
            if self.task == Task.CLASSES
            else 1
        )

    @property
    def label_shape(self) -> tuple[int, ...]:
        return () if self.label_axis else self.labels.shape[1:]

    @property
    def label_axis(self) -> int | None:
        return self.labels.shape[1] if self.one_hot or self.labels.shape[1:] == (1,) else None

    @property
    def token_count(self) -> int | None:
        return self.fields[0].token_count if len(self.fields) == 1 else None

    @property
    def integer_labels(self) -> bool:
        return self.read_as == Task.CLASSES if self.read_as else self.labels.dtype.kind != "f"

    def load(self, seed: int) -> Dataset:
        (train, test), every = self._split, self._samples(named(self.inputs), self.labels)
        training = every.selected(torch.from_numpy(train))
        if self.test_inputs is None or self.test_labels is None:
            return Dataset(training, every.take(torch.from_numpy(test)))
        return Dataset(training, self._samples(named(self.test_inputs), self.test_labels).copy())

    @cached_property
    def _examples(self) -> Samples:
        places = np.resize(self._split[0][:EXAMPLES], EXAMPLES)
        inputs = {key: values[places] for key, values in named(self.inputs).items()}
        return self._samples(inputs, self.labels[places])

    def reread(self, **reading: Any) -> Self:
        """A copy with `read_as` or `one_hot`, which remembers these."""
        vars(copy := self.replace(**reading))["_given"] = self
        return copy

    def as_given(self) -> Self:
        """Before any model showed what its labels mean."""
        if self.read_as is None:
            return self
        return vars(self).get("_given") or self.replace(read_as=None, one_hot=False)

    def origins(self) -> np.ndarray:
        return self._split[0]

    def refreshed(self) -> Self:
        return self.replace()  # it shares its arrays with the caller, who may have edited them

    def grouping(self) -> Groups | None:
        return self._grouping

    def describe(self) -> dict[str, Any]:
        shape = (len(self.labels), *self.shape)
        described: dict[str, Any] = {"name": self.title, "shape": shape, "content": self._content}
        if self.groups is not None:
            order = [] if self.group_order is None else [self.group_order]
            described["groups"] = digest([self.groups, self.test_groups, *order])
        if len(self.fields) > 1 or self.fields[0].name:
            described["inputs"] = [[field.name, field.shape] for field in self.fields]
        if self.read_as:
            described["read_as"] = self.read_as.value
        return described | {"shifted": self.shifted}

    def _samples(self, given: Named, labels: np.ndarray) -> Samples:
        labels = self._plain(labels).astype(np.int64 if self.task == Task.CLASSES else np.float64)
        if self.shifted:
            labels = np.pad(labels[:, 1:], [(0, 0), (0, 1)], constant_values=IGNORED)
        inputs = packed(given, self._order if len(given) > 1 else [*given])
        if inputs.dtype.kind != "f":  # a float32 cannot tell larger ids apart
            inputs = inputs.astype(np.float32 if inputs.max() <= 2**24 else np.float64)
        inputs = np.require(inputs, requirements=["C", "W"])
        return Samples(torch.from_numpy(inputs), torch.from_numpy(labels))

    @cached_property
    def _fields(self) -> tuple[Field, ...]:
        return fields_of(*self._input_sets)

    @cached_property
    def _task(self) -> Task:
        if self.read_as:
            return self.read_as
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
        names = np.unique(self.groups) if self.group_order is None else self.group_order
        (train, test), places = self._split, pd.Index(names).get_indexer(self.groups)
        tested = places[test] if self.test_labels is None else None
        if self.test_groups is not None:
            tested = pd.Index(names).get_indexer(self.test_groups)  # -1 for a group of strangers
        return Groups(list(map(str, names)), places[train], tested)

    @property
    def _order(self) -> list[str | int]:
        return [*named(self.inputs)]

    @property
    def _input_sets(self) -> list[Named]:
        return [named(inputs) for inputs in (self.inputs, self.test_inputs) if inputs is not None]

    @property
    def _label_sets(self) -> list[np.ndarray]:
        return [self._plain(y) for y in (self.labels, self.test_labels) if y is not None]

    def _plain(self, labels: np.ndarray) -> np.ndarray:
        return labels.argmax(1) if self.one_hot else labels.reshape(len(labels), *self.label_shape)

    @cached_property
    def _labels(self) -> np.ndarray:
        """Those that count."""
        labels = np.concatenate([labels.ravel() for labels in self._label_sets])
        return labels[labels != IGNORED] if self.label_shape and self.integer_labels else labels

    @cached_property
    def _content(self) -> str:
        return digest([self.inputs, self.labels, self.test_inputs, self.test_labels])
