"""The models that clients return, checked against the one that they were sent."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from flwr.app import Array

from fedpoison.strategies.flower.arrays import Shape, numbers
from fedpoison.strategies.flower.layers import Arrays, as_real
from fedpoison.strategies.flower.replies import Refused
from fedpoison.strategies.flower.roles import Roles, are_numbered

_TAKES = {"b": "biuf", "i": "iuf", "u": "iuf", "f": "iuf", "c": "iufc"}  # by the model's kind


@dataclass(frozen=True)
class Expected:
    """`sent` holds the keys of those of the model's arrays that the clients got."""

    model: Arrays
    roles: Roles
    sent: Sequence[str]

    def read(self, record: Mapping[str, Array]) -> Arrays:
        """A reply's arrays under the model's keys. It may leave some out."""
        if not record:
            raise Refused("it holds no array")
        keys = self._keys_of(record) if are_numbered(list(record)) else list(record)
        if wrong := [key for key in keys if key not in self.model]:
            raise Refused(f"it has wrong keys: {wrong[:3]} are unknown")
        return {
            key: self._checked(key, array)
            for key, array in zip(keys, record.values(), strict=True)
            if self.model[key].dtype.kind in _TAKES
        }

    def _keys_of(self, record: Mapping[str, Array]) -> Sequence[str]:
        """For a bare list. A short one is placed by its shapes."""
        for keys in (self.sent, list(self.model)):
            if len(keys) == len(record):
                return keys
        shapes = [tuple(array.shape) for array in record.values()]
        for keys in self.roles.usual_parts(self.model):
            if [self.model[key].shape for key in keys] == shapes:
                return keys
        earliest = self._placed(shapes, list(self.model))
        if earliest and earliest == self._placed(shapes[::-1], list(self.model)[::-1])[::-1]:
            return earliest
        raise Refused(
            f"it has wrong keys: {len(shapes)} unnamed arrays for {len(self.model)}, whose shapes "
            "do not tell which they are"
        )

    def _placed(self, shapes: Sequence[Shape], keys: Sequence[str]) -> list[str]:
        rest = iter(keys)
        placed = [next((k for k in rest if self.model[k].shape == shape), "") for shape in shapes]
        return placed if all(placed) else []

    @np.errstate(all="ignore")
    def _checked(self, key: str, array: Array) -> np.ndarray:
        ours = self.model[key]
        kinds = _TAKES[ours.dtype.kind]
        theirs = numbers(key, array, lambda dtype: dtype.kind in kinds, ours.shape.__eq__)
        if theirs.dtype != ours.dtype:
            theirs = _cast(key, theirs, ours.dtype)
        if key in self.roles.ordered:
            if (np.isnan(theirs) & ~np.isnan(ours)).any():
                raise Refused("it holds NaN")
        elif theirs.dtype.kind in "fc" and not _is_in_range(as_real(ours), as_real(theirs)):
            raise Refused("it holds NaN or infinity, or its change overflows")
        return theirs


def left_out(models: Collection[Arrays], keys: Sequence[str], asked: int) -> set[str]:
    """The arrays that more than half of those asked do not return."""
    counts = Counter(key for model in models for key in model)
    return {key for key in keys if 2 * (len(models) - counts[key]) > asked}


def changed_by_most(models: Collection[Arrays], key: str, ours: np.ndarray, asked: int) -> bool:
    """Whether more than half of those asked return another array than they were sent."""
    return 2 * sum(key in m and not np.array_equal(m[key], ours) for m in models) > asked


def _cast(key: str, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f" and array.dtype in (np.float32, np.float64) and array.dtype <= dtype:
        return array  # as exact as a copy
    if dtype.kind in "fc":
        return array.astype(dtype)
    whole = array.round() if array.dtype.kind == "f" else array
    if not np.array_equal(cast := whole.astype(dtype), whole):
        raise Refused(f"{key!r} holds numbers that {dtype.name} cannot")
    return cast


def _is_in_range(ours: np.ndarray, theirs: np.ndarray) -> bool:
    # The sum of squares is the quickest pass, and if it is finite no difference can overflow.
    flat = theirs.reshape(-1)
    if theirs.itemsize > 2 and np.isfinite(flat @ flat):
        return True
    return bool(np.isfinite(np.subtract(ours, theirs, dtype=np.result_type("f4", ours))).all())
