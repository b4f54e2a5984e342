"""A datum with several inputs is kept as one flat row, in which they lie side by side."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from torch import Tensor

from fedpoison.errors import ConfigError, unknown

Named = Mapping[str | int, np.ndarray]
"""Some data's inputs: by name, or else by their places among a module's arguments."""

_EXACT = 2**24  # the largest integer that a float32 tells from its neighbours


class Field(NamedTuple):
    """One of a datum's inputs. It starts at column `start` of the flat row."""

    name: str | None
    shape: tuple[int, ...]
    kind: Literal["float", "integer", "bool"]
    start: int = 0
    token_count: int | None = None

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))

    def of(self, rows: Tensor) -> Tensor:
        """(n, *shape), a view of these (n, k) rows."""
        return rows[:, self.columns].view(len(rows), *self.shape)

    def put(self, rows: Tensor, inputs: Tensor) -> Tensor:
        """The rows, with these inputs in place of its own."""
        flat, columns = inputs.reshape(len(rows), -1), self.columns
        if columns == slice(0, rows.shape[1]):
            return flat
        return rows.slice_scatter(flat.to(rows), 1, columns.start, columns.stop)


def fields_of(*sets: Named) -> tuple[Field, ...]:
    """Of a training set, and of any test set beside it."""
    fields: list[Field] = []
    for key, first in sets[0].items():
        kind: Literal["float", "integer", "bool"] = "float"
        tokens, start = None, fields[-1].columns.stop if fields else 0
        if first.dtype.kind == "b":
            kind = "bool"
        elif first.dtype.kind != "f":
            kind, tokens = "integer", 1 + max(int(inputs[key].max()) for inputs in sets)
            if len(sets[0]) > 1 and max(tokens, -int(first.min())) > _EXACT:
                raise ConfigError(f"input {key!r} holds an integer over {_EXACT:,}, the limit")
        name = key if isinstance(key, str) else None
        fields.append(Field(name, first.shape[1:], kind, start, tokens))
    return tuple(fields)


def packed(inputs: Named, order: Sequence[str | int]) -> np.ndarray:
    """(n, k). A single input keeps its dtype, and is not copied."""
    parts = [inputs[key].reshape(len(inputs[key]), -1) for key in order]
    if len(parts) == 1:
        return parts[0]
    floats = [part.dtype for part in parts if part.dtype.kind == "f"]
    return np.concatenate(parts, axis=1, dtype=np.result_type(np.float32, *floats))


def chosen(fields: Sequence[Field], given: str | int | None) -> Field:
    """The input that has this name or place. By default, the first."""
    for place, field in enumerate(fields):
        if given in (None, place, field.name):
            return field
    raise unknown("input", given, [field.name or str(i) for i, field in enumerate(fields)])
