"""Vectorised passes over one coordinate's values, padded with NaN to whole vectors.

A pass works in the cache, so memory would stand idle meanwhile. Each therefore fetches a little
of what comes next, from the address in `ahead[0]`, which it moves on.
"""

import numpy as np

from fedpoison.gradients.kernels import simd
from fedpoison.gradients.kernels.compiling import helper
from fedpoison.gradients.kernels.simd import LANES

_STRIDE = 16  # bytes fetched for each vector: eight passes fetch a whole float32 coordinate


@helper(inline="always")
def fetch(address: int, stride: int) -> int:
    """Ask the cache for an address, and give the next."""
    simd.prefetch(address)
    return address + stride


@helper(forceinline=True)
def fetch_vector(array: np.ndarray, offset: int) -> None:
    """For work on more rows at once than the processor follows by itself."""
    address = np.int64(array.ctypes.data) + offset * array.itemsize
    simd.prefetch(address)
    simd.prefetch(address + LANES // 2 * array.itemsize)


@helper(forceinline=True)
def copy_vector(
    matrix: np.ndarray, row: int, start: int, size: int, vectors: np.ndarray, place: int
) -> None:
    """`size` entries of a row, which fill a vector unless they end the row."""
    if size == LANES:
        simd.store(vectors, place * LANES, simd.load(matrix, row * matrix.shape[1] + start))
    else:
        for j in range(size):
            vectors[place * LANES + j] = matrix[row, start + j]


@helper
def multiply(
    first: np.ndarray, second: np.ndarray, products: np.ndarray, ahead: np.ndarray
) -> None:
    """Entry by entry, into `products`."""
    whole, address = len(first) - len(first) % LANES, ahead[0]
    for i in range(0, whole, LANES):
        address = fetch(address, _STRIDE)
        simd.store(products, i, simd.multiply(simd.load(first, i), simd.load(second, i)))
    for i in range(whole, len(first)):
        products[i] = first[i] * second[i]
    ahead[0] = address


@helper
def count_up_to(values: np.ndarray, cut: float, ahead: np.ndarray) -> np.int64:
    """How many values are at most `cut`."""
    cuts, counts, address = simd.splat(cut), simd.splat(np.int32(0)), ahead[0]
    for i in range(0, len(values), LANES):
        address = fetch(address, _STRIDE)
        counts = simd.count_up_to(counts, simd.load(values, i), cuts)
    ahead[0] = address
    return np.int64(simd.total(counts))


@helper
def least_above(values: np.ndarray, cut: float) -> float:
    """Infinity if no value is above `cut`."""
    cuts = simd.splat(cut)
    least = simd.splat(values.dtype.type(np.inf))
    for i in range(0, len(values), LANES):
        vector = simd.load(values, i)
        least = simd.where_above(vector, cuts, simd.minimum(vector, least), least)
    return simd.least(least)


@helper
def greatest_up_to(values: np.ndarray, cut: float) -> float:
    """Minus infinity if every value is above `cut`."""
    cuts = simd.splat(cut)
    greatest = simd.splat(values.dtype.type(-np.inf))
    for i in range(0, len(values), LANES):
        vector = simd.load(values, i)
        greatest = simd.where_up_to(vector, cuts, simd.maximum(vector, greatest), greatest)
    return simd.greatest(greatest)


@helper
def sum_between(values: np.ndarray, low: float, high: float, ahead: np.ndarray) -> float:
    """Of the values in (low, high], in float64. The others are overwritten with zero."""
    lows, highs, zeros = simd.splat(low), simd.splat(high), simd.splat(values.dtype.type(0))
    totals, address = simd.splat(0.0), ahead[0]
    # Two loops, because in one LLVM widens before it masks, which is twice as slow.
    for i in range(0, len(values), LANES):
        address = fetch(address, _STRIDE)
        vector = simd.load(values, i)
        kept = simd.where_up_to(vector, highs, simd.where_above(vector, lows, vector, zeros), zeros)
        simd.store(values, i, kept)
    for i in range(0, len(values), LANES):
        address = fetch(address, 2 * _STRIDE)
        totals = simd.add(totals, simd.widen(simd.load(values, i)))
    ahead[0] = address
    return simd.total(totals)
