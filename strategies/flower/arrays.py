"""Flower's arrays, whose bytes nobody vouches for."""

import io
import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from flwr.app import Array, ArrayRecord
from torch import Tensor

from fedpoison.strategies.context import Context
from fedpoison.strategies.flower.replies import Refused

Shape = tuple[int, ...]

_HEADER_BYTES = 1024  # NumPy writes 128 for most arrays, and under 512 for any
_PREAMBLE = 12  # bytes, which hold the header's length and so may hold a newline
_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


class _Header(NamedTuple):
    shape: Shape
    by_column: bool
    dtype: np.dtype
    length: int


def numbers(
    name: str, array: Array, takes: Callable[[np.dtype], bool], fits: Callable[[Shape], bool]
) -> np.ndarray:
    """A view of the array's bytes. Nothing is allocated on a header's word, or unpickled."""
    if (header := _header(array.data)) is None:
        raise Refused(f"{name!r} is not an array")
    shape, by_column, dtype, length = header
    if not takes(dtype) or array.dtype != str(dtype):
        raise Refused(f"{name!r} has a wrong dtype: {dtype.name}, declared as {array.dtype[:20]}")
    if not fits(shape):
        raise Refused(f"{name!r} has a wrong shape: {shape[:8]}")
    if tuple(array.shape) != shape:
        raise Refused(f"{name!r} declares a wrong shape for its bytes")
    if len(array.data) - length != math.prod(shape) * dtype.itemsize:
        raise Refused(f"{name!r} has too few or too many bytes for its shape")
    values = np.frombuffer(array.data, dtype, offset=length)
    return np.asarray(values.reshape(shape, order="F" if by_column else "C"), order="C")


def is_numeric(dtype: np.dtype) -> bool:
    """Booleans and complex numbers included."""
    return dtype.kind in "biufc"


def viewed(name: str, array: Array) -> np.ndarray:
    """One that is trusted, without the copy that `Array.numpy` makes."""
    try:
        return numbers(name, array, is_numeric, lambda _: True)
    except Refused:
        return array.numpy()


def described(data: bytes) -> Array:
    """Bare bytes, declared to be what their header says."""
    header = _header(data)
    dtype, shape = (str(header.dtype), header.shape) if header else ("", ())
    return Array(dtype, shape, "numpy.ndarray", data)


def packed(array: np.ndarray) -> Array:
    """As `Array(array)`, in a fifth of the time for a small one."""
    if not is_numeric(array.dtype):
        return Array(array)
    name, header = _written(array.dtype, array.shape)
    data = b"".join([header, np.ascontiguousarray(array).reshape(-1).data])
    return Array(name, array.shape, "numpy.ndarray", data)


@lru_cache(maxsize=4096)
def _written(dtype: np.dtype, shape: Shape) -> tuple[str, bytes]:
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    return str(dtype), stream.getvalue()


def record_of(arrays: Mapping[str, Array]) -> ArrayRecord:
    """As `ArrayRecord(arrays)`, which builds the record twice."""
    record = ArrayRecord()
    record.update(arrays)
    return record


def as_record(vector: Tensor, shapes: Mapping[str, Shape]) -> ArrayRecord:
    """A flat model on the CPU, as arrays of these names and shapes."""
    values, layers = vector.numpy(), Context(shapes=shapes).layers
    return record_of({k: packed(values[layers[k]].reshape(shape)) for k, shape in shapes.items()})


def _header(data: bytes) -> _Header | None:
    end = data.find(b"\n", _PREAMBLE, _HEADER_BYTES)
    return None if end < 0 else _parsed(data[: end + 1])


@lru_cache(maxsize=4096)  # most replies repeat the model's headers, and NumPy's parser is slow
def _parsed(header: bytes) -> _Header | None:
    stream = io.BytesIO(header)
    try:
        shape, by_column, dtype = _READERS[np.lib.format.read_magic(stream)](stream)
    except Exception:  # NumPy's parser raises many kinds
        return None
    if not all(0 <= length < 2**63 for length in shape):
        return None
    return _Header(tuple(map(int, shape)), by_column, dtype, stream.tell())
