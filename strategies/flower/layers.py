"""A model that is kept as named arrays, and its changes as flat vectors."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from fedpoison.errors import ConfigError

Arrays = Mapping[str, np.ndarray]

_ALL = slice(None)


def as_real(array: np.ndarray) -> np.ndarray:
    """A complex number is two real ones, along a new last axis."""
    return array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array


class Layers:
    """A change is the model less a client's, over the arrays of `keys`: it points as a gradient."""

    def __init__(self, model: Arrays, keys: Sequence[str]) -> None:
        self.model, self.keys = model, keys
        self.shapes = {key: as_real(model[key]).shape for key in keys}
        self._edges = [0, *accumulate(as_real(model[key]).size for key in keys)]
        self._dtype = np.result_type(np.float32, *{model[key].real.dtype for key in keys})
        self.dim = self._edges[-1]
        if not self.dim:
            raise ConfigError("the model has no floating-point parameter")

    def flat(self) -> Tensor:
        """The model as one new vector."""
        parts = [_numbers(self.model[key]) for key in self.keys]
        return torch.from_numpy(np.concatenate(parts, dtype=self._dtype))

    @np.errstate(all="ignore")
    def changes(self, models: Sequence[Arrays], span: slice = _ALL) -> Tensor:
        """A row for each model, of these coordinates."""
        rows = np.empty((len(models), len(range(self.dim)[span])), self._dtype)
        for key, in_array, in_span in self._pieces(span):
            ours = _numbers(self.model[key])[in_array]
            for row, theirs in zip(rows, models, strict=True):
                np.subtract(ours, _numbers(theirs[key])[in_array], row[in_span], dtype=self._dtype)
        return torch.from_numpy(rows)

    def empty(self) -> dict[str, np.ndarray]:
        """Arrays for `write` to fill."""
        return {key: np.empty(self.model[key].shape, self.model[key].dtype) for key in self.keys}

    @np.errstate(all="ignore")
    def write(self, change: Tensor, into: Arrays, span: slice = _ALL) -> None:
        """The model less a change of these coordinates."""
        values = change.numpy()
        for key, in_array, in_span in self._pieces(span):
            ours, new = (_numbers(arrays[key])[in_array] for arrays in (self.model, into))
            np.subtract(ours, values[in_span], new, dtype=self._dtype)

    def changed(self, change: Tensor) -> dict[str, np.ndarray]:
        """The model less a change."""
        self.write(change, arrays := self.empty())
        return arrays

    @np.errstate(all="ignore")
    def named(self, vector: Tensor) -> dict[str, np.ndarray]:
        """A flat model as arrays, each in its own shape and dtype."""
        arrays = self.empty()
        for key, _, place in self._pieces(_ALL):
            _numbers(arrays[key])[:] = vector.numpy()[place]
        return arrays

    def _pieces(self, span: slice) -> Iterator[tuple[str, slice, slice]]:
        """Each array that some of these coordinates are in, and their places in it and in them."""
        start, stop, _ = span.indices(self.dim)
        for place in range(bisect_right(self._edges, start) - 1, len(self.keys)):
            if (edge := self._edges[place]) >= stop:
                return
            low, high = max(edge, start), min(self._edges[place + 1], stop)
            yield self.keys[place], slice(low - edge, high - edge), slice(low - start, high - start)


def _numbers(array: np.ndarray) -> np.ndarray:
    return as_real(array).reshape(-1)
