"""Narrow a trimmed mean down to the few values that might be trimmed.

One pass takes the least, the greatest and the sum of small groups of values. The `trim` least
values lie in the `trim` groups with the lowest minima, and likewise at the top. Every other group
is kept whole, so its sum is all that is needed of it.

The values are cut into blocks of whole vectors, and a group is one lane of one block.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

from fedpoison.gradients.kernels import passes, simd
from fedpoison.gradients.kernels.cuts import find_cut
from fedpoison.gradients.kernels.simd import CACHE_LINE, LANES

_SMALLEST_GROUP = 6


class Groups(NamedTuple):
    edges: np.ndarray  # where each block starts, and where the last ends
    minima: np.ndarray
    maxima: np.ndarray
    sums: np.ndarray
    products: np.ndarray  # of the block in hand


@njit(cache=True)
def plan(height: int, trim: int, like: np.ndarray) -> Groups:
    """Groups for `height` values, or none if they would not pay."""
    size, vectors = int(np.sqrt(0.6 * height / trim)), height // LANES
    blocks = vectors // size if size >= _SMALLEST_GROUP else 0
    edges = np.zeros(blocks + 1, np.int64)
    for block in range(1, blocks + 1):
        edges[block] = block * vectors // blocks * LANES
    minima, maxima = passes.padded(blocks * LANES, like), passes.padded(blocks * LANES, like)
    return Groups(
        edges, minima, maxima, np.empty(len(minima)), passes.padded(2 * size * LANES, like)
    )


@njit(cache=True, _nrt=False)
def summarise(groups: Groups, first: np.ndarray, second: np.ndarray, ahead: np.ndarray) -> None:
    """Fill in the groups of the products of `first` and `second`."""
    infinity, address = first.dtype.type(np.inf), ahead[0]
    for block in range(len(groups.edges) - 1):
        start, stop = groups.edges[block], groups.edges[block + 1]
        least, greatest, totals = simd.splat(infinity), simd.splat(-infinity), simd.splat(0.0)
        for i in range(start, stop, LANES):
            address = passes.fetch(address, CACHE_LINE * 3 // 4)
            products = simd.multiply(simd.load(first, i), simd.load(second, i))
            least, greatest = simd.minimum(least, products), simd.maximum(greatest, products)
            simd.store(groups.products, i - start, products)
        # A loop of its own, since all three results together overflow the registers.
        for i in range(0, stop - start, LANES):
            address = passes.fetch(address, CACHE_LINE)
            totals = simd.add(totals, simd.widen(simd.load(groups.products, i)))
        simd.store(groups.minima, block * LANES, least)
        simd.store(groups.maxima, block * LANES, greatest)
        simd.store(groups.sums, block * LANES, totals)
    ahead[0] = address


@njit(cache=True, _nrt=False)
def choose_cuts(
    groups: Groups, others: np.ndarray, trim: int, guesses: np.ndarray, ahead: np.ndarray
) -> tuple[float, float]:
    """Cuts such that a group with all its values in (low, high] has none trimmed."""
    minima, maxima, count = groups.minima, groups.maxima, len(groups.sums)
    infinity = minima.dtype.type(np.inf)
    low = np.nextafter(passes.least_above(minima, -infinity), -infinity)
    high = passes.greatest_up_to(maxima, infinity)
    # Poisons mostly lie beyond every group, and each that does leaves one group fewer to open.
    lower, upper = trim, trim
    for value in others:
        lower -= value <= low
        upper -= value > high
    if lower > 0:
        low, below, _ = find_cut(minima, count, lower, guesses[0], ahead)
        if below < lower:
            low = passes.least_above(minima, low)
    if upper > 0:
        high = find_cut(maxima, count, count - upper, guesses[1], ahead)[0]
    return low, high


@njit(cache=True, _nrt=False)
def open_outside(
    groups: Groups, first: np.ndarray, second: np.ndarray, low: float, high: float, out: np.ndarray
) -> tuple[int, float]:
    """Write out groups that reach outside (low, high]. Returns the count and the rest's sum."""
    filled, totals = 0, simd.splat(0.0)
    for block in range(len(groups.edges) - 1):
        lanes = simd.bits_up_to(simd.load(groups.minima, block * LANES), simd.splat(low))
        lanes |= simd.bits_above(simd.load(groups.maxima, block * LANES), simd.splat(high))
        while lanes:
            lane = trailing_zeros(lanes)
            lanes &= lanes - 1
            groups.sums[block * LANES + lane] = 0.0
            # Unsigned indices spare Numba's check for negative ones.
            for i in range(groups.edges[block] + lane, groups.edges[block + 1], LANES):
                out[np.uint64(filled)] = first[np.uint64(i)] * second[np.uint64(i)]
                filled += 1
    for group in range(0, len(groups.sums), LANES):
        totals = simd.add(totals, simd.load(groups.sums, group))
    return filled, simd.total(totals)
