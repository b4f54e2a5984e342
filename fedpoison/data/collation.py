"""From the items of a user's data set, in any usual form, to arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL.Image import Image
from torch.utils.data import default_collate

from fedpoison.errors import ConfigError, brief

_LABELS = ("label", "labels")
_FORMS = "(input, label), (input, …, label), or a dict with `label` or `labels`"


class Collated(NamedTuple):
    """Some data. Inputs that have no names go by their places."""

    inputs: dict[str | int, np.ndarray]
    labels: np.ndarray
    groups: np.ndarray | None = None

    def part(self, span: slice | np.ndarray) -> "Collated":
        inputs = {key: values[span] for key, values in self.inputs.items()}
        return Collated(
            inputs, self.labels[span], None if self.groups is None else self.groups[span]
        )


@dataclass(frozen=True)
class Collation:
    """`label` and `groups` name entries of a dict. Its texts are no inputs, and are left out."""

    collate_fn: Callable[[list[Any]], Any] | None = None
    label: str | None = None
    groups: str | None = None

    def __call__(self, items: list[Any]) -> Collated:
        groups = None
        if self.groups is not None:
            if not (isinstance(items[0], Mapping) and self.groups in items[0]):
                raise ConfigError(
                    f"groups = {self.groups!r} needs data that are dicts with that key"
                )
            groups = np.array([item[self.groups] for item in items])
            items = [{k: v for k, v in item.items() if k != self.groups} for item in items]
        if self.collate_fn is not None:
            inputs, labels = self._parts(self.collate_fn(items))
            return Collated({k: _array(v) for k, v in inputs.items()}, _array(labels), groups)
        if type(items[0]) is tuple and len(items[0]) == 2 and torch.is_tensor(items[0][0]):
            tensors, each = zip(*items, strict=True)  # the usual form, which needs no sorting out
            return Collated({0: _stacked(tensors, "inputs")}, _stacked(each, "labels"))
        rows, each = zip(*map(self._parts, items), strict=True)
        columns = {key: _stacked([row[key] for row in rows], f"inputs {key!r}") for key in rows[0]}
        return Collated(columns, _stacked(each, "labels"), groups)

    def of_tensors(self, tensors: Sequence[torch.Tensor]) -> Collated:
        """A copy of a `TensorDataset`'s, which need not be taken apart and stacked again."""
        inputs, labels = self._parts([tensor.clone() for tensor in tensors])
        return Collated({key: _array(values) for key, values in inputs.items()}, _array(labels))

    def _parts(self, datum: Any) -> tuple[dict[str | int, Any], Any]:
        """The inputs and the label of one datum, or of a batch."""
        inputs: Any
        if isinstance(datum, Mapping):
            keys = [key for key in ([self.label] if self.label else _LABELS) if key in datum]
            if not keys:
                raise ConfigError(
                    f"a datum has the keys {', '.join(map(str, datum))}, and none is its label: "
                    "name that one, as in data={'name': dataset, 'label': 'target'}"
                )
            labels = {keys[0], *_LABELS}
            inputs = {k: v for k, v in datum.items() if k not in labels and not _is_text(v)}
            if not inputs:
                raise ConfigError(
                    "a datum has no input that holds numbers: tokenize its text first"
                )
            return inputs, datum[keys[0]]
        if not isinstance(datum, tuple | list) or len(datum) < 2:
            raise ConfigError(f"a datum must be {_FORMS}, not {brief(datum)}")
        *inputs, label = datum
        if len(inputs) == 1 and _are_several(inputs[0]):
            inputs = inputs[0]
        return dict(inputs if isinstance(inputs, Mapping) else enumerate(inputs)), label


def joined(parts: Sequence[Collated]) -> Collated:
    """One after the other."""
    if len(parts) == 1:
        return parts[0]
    if len({tuple(part.inputs) for part in parts}) > 1:
        raise ConfigError("the data must all have the same inputs")
    _check_alike([part.labels.shape[1:] for part in parts], "labels")
    for key in parts[0].inputs:
        _check_alike([part.inputs[key].shape[1:] for part in parts], "inputs")
    inputs = {key: np.concatenate([part.inputs[key] for part in parts]) for key in parts[0].inputs}
    groups = [part.groups for part in parts if part.groups is not None]
    labels = np.concatenate([part.labels for part in parts])
    return Collated(inputs, labels, np.concatenate(groups) if groups else None)


def _are_several(given: Any) -> bool:
    """A list of numbers is one input, and so is a list of such lists."""
    if isinstance(given, tuple | list) and given:
        return any(isinstance(part, Image) or getattr(part, "ndim", 0) for part in given)
    return isinstance(given, Mapping)


def _is_text(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return value is None or isinstance(value, str | bytes)


def _stacked(values: Sequence[Any], what: str) -> np.ndarray:
    if isinstance(values[0], Number):
        return _array(values)
    if isinstance(values[0], Image):
        from torchvision.transforms.functional import to_tensor  # slow to import

        values = [to_tensor(image) for image in values]
    elif not torch.is_tensor(values[0]):
        values = [
            torch.from_numpy(
                np.require(_array(value), requirements=["C", "W"]).reshape(np.shape(value))
            )
            for value in values
        ]
    try:
        return _array(default_collate(list(values)))
    except RuntimeError:
        _check_alike([value.shape for value in values], what)
        raise


def _check_alike(shapes: Sequence[tuple[int, ...]], what: str) -> None:
    if len(distinct := list(dict.fromkeys(shapes))) > 1:
        raise ConfigError(
            f"the data's {what} have the shapes {tuple(distinct[0])} and {tuple(distinct[1])}. "
            "Give them one shape, or a function that pads a batch: "
            "data={'name': dataset, 'collate_fn': pad}"
        )


def _array(values: Any) -> np.ndarray:
    if torch.is_tensor(values):  # NumPy lacks bfloat16
        return (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu().numpy()
    if (array := np.asarray(values)).dtype.kind not in "biuf":
        raise ConfigError(f"inputs and labels must be numbers, not {brief(values)}")
    return array
