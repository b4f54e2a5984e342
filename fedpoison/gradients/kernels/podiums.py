"""The few greatest of many values, in one pass without branches.

Each lane of a vector keeps its own four greatest, in order: a podium. The overall greatest are then
taken from the lanes' first places, one by one. Seldom are more than four of them in one lane. If
they may be, these functions give NaN, and the caller counts instead.
"""

from typing import Any

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

from fedpoison.gradients.kernels import passes, simd
from fedpoison.gradients.kernels.simd import CACHE_LINE, LANES

REACH = 16  # beyond this many, a lane would run out too often
_ROOM = 32

Podium = Any  # four vectors


@njit(cache=True, _nrt=False)
def trimmed_sum(
    first: np.ndarray,
    second: np.ndarray,
    buffer: np.ndarray,
    extras: int,
    trim: int,
    ahead: np.ndarray,
) -> float:
    """Of the products of two arrays and the buffer's first `extras` values."""
    real, whole = first.dtype.type, len(first) - len(first) % LANES
    floor, zeros, address = simd.splat(real(-np.inf)), simd.splat(real(0)), ahead[0]
    high = low = (floor, floor, floor, floor)
    totals = simd.splat(0.0)
    for i in range(0, whole, LANES):
        address = passes.fetch(passes.fetch(address, CACHE_LINE), CACHE_LINE)
        values = simd.multiply(simd.load(first, i), simd.load(second, i))
        high, low = _entered(high, values), _entered(low, simd.subtract(zeros, values))
        totals = simd.add(totals, simd.widen(values))
    ahead[0] = address

    # Poisons mostly lie beyond every product. Those are trimmed without ever being summed.
    most, least = simd.greatest(high[0]), -simd.greatest(low[0])
    for i in range(whole, len(first)):
        buffer[extras + i - whole] = product = first[i] * second[i]
        most, least = max(most, product), min(least, product)
    upper, lower, count = trim, trim, extras + len(first) - whole
    for i in range(extras):
        upper, lower = upper - (buffer[i] > most), lower - (buffer[i] < least)
    if upper < 0 or lower < 0:
        return np.nan
    for i in range(count, -(-count // LANES) * LANES):
        buffer[i] = np.nan
    above, under = simd.splat(most), simd.splat(np.nextafter(least, real(-np.inf)))
    for i in range(0, count, LANES):
        values = simd.load(buffer, i)
        totals = simd.add(totals, simd.widen(_within(values, under, above, values, zeros)))
        high = _entered(high, _within(values, under, above, values, floor))
        low = _entered(low, _within(values, under, above, simd.subtract(zeros, values), floor))

    top, _, highest = _take(high, upper)
    bottom, _, lowest = _take(low, lower)
    # A total less its extremes keeps its digits only if they are not far beyond what is kept.
    if not max(most, -least) <= _ROOM * max(abs(highest), abs(lowest)):
        return np.nan
    return simd.total(totals) - top + bottom


@njit(cache=True, _nrt=False)
def next_two(
    values: np.ndarray, cut: float, sign: float, skipped: int, ahead: np.ndarray
) -> tuple[float, float]:
    """Of the values times `sign` that are at most `cut`, the two greatest after `skipped`."""
    cuts, signs, address = simd.splat(cut), simd.splat(sign), ahead[0]
    floor = simd.splat(values.dtype.type(-np.inf))
    podium = (floor, floor, floor, floor)
    for i in range(0, len(values), LANES):
        address = passes.fetch(address, CACHE_LINE)
        vector = simd.multiply(simd.load(values, i), signs)
        podium = _entered(podium, simd.where_up_to(vector, cuts, vector, floor))
    ahead[0] = address
    total, last, following = _take(podium, skipped + 1)
    return (sign * last, sign * following) if total == total else (np.nan, np.nan)


@njit(cache=True, inline="always")
def _entered(podium: Podium, values: Any) -> Podium:
    a, b, c, d = podium
    a, values = simd.maximum(a, values), simd.minimum(a, values)
    b, values = simd.maximum(b, values), simd.minimum(b, values)
    c, values = simd.maximum(c, values), simd.minimum(c, values)
    return a, b, c, simd.maximum(d, values)


@njit(cache=True, inline="always")
def _within(values: Any, under: Any, above: Any, chosen: Any, otherwise: Any) -> Any:
    inside = simd.where_above(values, under, chosen, otherwise)
    return simd.where_up_to(values, above, inside, otherwise)


@njit(cache=True, inline="always")
def _take(podium: Podium, count: int) -> tuple[float, float, float]:
    """The sum of the `count` greatest, the last of them, and the next."""
    a, b, c, d = podium
    last = best = simd.greatest(a)
    # What lies under a lane's fourth place is unknown, and so might be the greatest.
    unknown, total = simd.splat(type(best)(np.inf)), 0.0
    for _ in range(count):
        lane = trailing_zeros(simd.bits_up_to(simd.splat(best), a))
        a, b = simd.at_lane(lane, b, a), simd.at_lane(lane, c, b)
        c, d = simd.at_lane(lane, d, c), simd.at_lane(lane, unknown, d)
        total, last, best = total + best, best, simd.greatest(a)
    return total if abs(total + best) < np.inf else np.nan, np.float64(last), np.float64(best)
