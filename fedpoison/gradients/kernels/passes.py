"""Vectorised passes over one coordinate's values, padded with NaN to whole vectors."""

import numpy as np
from numba import njit

from fedpoison.gradients.kernels import simd
from fedpoison.gradients.kernels.simd import LANES

_CACHE_LINE = 64


@njit(cache=True)
def padded(count: int, like: np.ndarray) -> np.ndarray:
    """A buffer for `count` values that starts on a cache line."""
    length = -(-count // LANES) * LANES
    memory = np.full(length + _CACHE_LINE, np.nan, like.dtype)
    start = -np.int64(memory.ctypes.data) % _CACHE_LINE // memory.itemsize
    return memory[start : start + length]


@njit(cache=True)
def multiply(first: np.ndarray, second: np.ndarray, products: np.ndarray) -> None:
    whole = len(first) - len(first) % LANES
    for i in range(0, whole, LANES):
        simd.store(products, i, simd.multiply(simd.load(first, i), simd.load(second, i)))
    for i in range(whole, len(first)):
        products[i] = first[i] * second[i]


@njit(cache=True)
def count_up_to(values: np.ndarray, cut: float) -> int:
    cuts, counts = simd.splat(cut), simd.splat(np.int32(0))
    for i in range(0, len(values), LANES):
        counts = simd.count_up_to(counts, simd.load(values, i), cuts)
    return np.int64(simd.total(counts))


@njit(cache=True)
def least_above(values: np.ndarray, cut: float) -> float:
    cuts = simd.splat(cut)
    least = simd.splat(values.dtype.type(np.inf))
    for i in range(0, len(values), LANES):
        vector = simd.load(values, i)
        least = simd.where_above(vector, cuts, simd.minimum(vector, least), least)
    return simd.least(least)


@njit(cache=True)
def greatest_up_to(values: np.ndarray, cut: float) -> float:
    cuts = simd.splat(cut)
    greatest = simd.splat(values.dtype.type(-np.inf))
    for i in range(0, len(values), LANES):
        vector = simd.load(values, i)
        greatest = simd.where_up_to(vector, cuts, simd.maximum(vector, greatest), greatest)
    return simd.greatest(greatest)


@njit(cache=True)
def sum_between(values: np.ndarray, low: float, high: float, upcoming: np.ndarray) -> float:
    """Of the values in (low, high], in float64. Meanwhile `upcoming` is fetched from memory."""
    lows, highs, zeros = simd.splat(low), simd.splat(high), simd.splat(values.dtype.type(0))
    totals = simd.splat(0.0)
    for i in range(0, len(values), LANES):
        simd.prefetch(upcoming, i)
        simd.prefetch(upcoming, i + LANES // 2)
        vector = simd.load(values, i)
        kept = simd.where_up_to(vector, highs, simd.where_above(vector, lows, vector, zeros), zeros)
        totals = simd.add(totals, simd.widen(kept))
    return simd.total(totals)


@njit(cache=True)
def fold(values: np.ndarray, minima: np.ndarray, maxima: np.ndarray) -> None:
    """The extremes of each group of values, where value i is in group i mod len(minima)."""
    for group in range(0, len(minima), LANES):
        least = greatest = simd.load(values, group)
        for i in range(group + len(minima), len(values), len(minima)):
            vector = simd.load(values, i)
            least, greatest = simd.minimum(vector, least), simd.maximum(vector, greatest)
        simd.store(minima, group, least)
        simd.store(maxima, group, greatest)
