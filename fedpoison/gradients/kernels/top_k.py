"""The few greatest of many values, in one pass without branches.

Each lane of a vector keeps its own top four, in order. The overall greatest are then
taken from the lanes' first places, one by one. Seldom are more than four of them in one lane. If
they may be, these functions give NaN, and the caller counts instead.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from fedpoison.gradients.kernels import merging, passes, simd
from fedpoison.gradients.kernels.compiling import helper
from fedpoison.gradients.kernels.merging import Four
from fedpoison.gradients.kernels.simd import CACHE_LINE, LANES, SLICE

REACH = 16  # beyond this many, a lane would run out too often
_ROOM = 32
_STEP = 4 * SLICE


@helper
def trimmed_sum(
    first: np.ndarray,
    second: np.ndarray,
    buffer: np.ndarray,
    extras: int,
    trim: int,
    ahead: np.ndarray,
) -> float:
    """Of the products of two arrays and the buffer's first `extras` values."""
    real, whole = first.dtype.type, len(first) - len(first) % _STEP
    floor, zeros = simd.splat(real(-np.inf)), simd.splat(real(0))
    high = low = (floor, floor, floor, floor)
    totals = simd.splat(0.0)
    for lane in range(0, LANES, SLICE):
        start, stop = _share(whole, lane), _share(whole, lane + SLICE)
        highs, lows, sums = _scan(first, second, start, stop, ahead)
        high, low = _appended(high, highs), _appended(low, lows)
        totals = simd.appended(totals, sums)

    # Poisons mostly lie beyond every product. Those are trimmed without ever being summed.
    most, least = simd.greatest(high[3]), -simd.greatest(low[3])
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
        low = _entered(low, _within(values, under, above, simd.negative(values), floor))

    top, _, highest = _take(high, upper)
    bottom, _, lowest = _take(low, lower)
    # A total less its extremes keeps its digits only if they are not far beyond what is kept.
    if not max(most, -least) <= _ROOM * max(abs(highest), abs(lowest)):
        return np.nan
    return simd.total(totals) - top + bottom


@helper(forceinline=True)
def _scan(
    first: np.ndarray, second: np.ndarray, start: int, stop: int, ahead: np.ndarray
) -> tuple[Four, Four, Any]:
    """A slice of lanes: the top four of the products and of their negatives, and their sums."""
    real, address = first.dtype.type, ahead[0]
    floor = simd.splat_slice(real(-np.inf))
    high = low = (floor, floor, floor, floor)
    sums = simd.splat_slice(0.0)
    for i in range(start, stop, _STEP):
        for _ in range(4 * _STEP // CACHE_LINE):
            address = passes.fetch(address, CACHE_LINE)
        a, b = _product(first, second, i), _product(first, second, i + SLICE)
        c, d = _product(first, second, i + 2 * SLICE), _product(first, second, i + 3 * SLICE)
        pairs = simd.add(simd.widen(a), simd.widen(b)), simd.add(simd.widen(c), simd.widen(d))
        sums = simd.add(sums, simd.add(*pairs))
        a, b, c, d = merging.sort((a, b, c, d))
        negatives = simd.negative(d), simd.negative(c), simd.negative(b), simd.negative(a)
        high, low = merging.upper_half(high, (a, b, c, d)), merging.upper_half(low, negatives)
    ahead[0] = address
    return high, low, sums


@helper(inline="always")
def _share(length: int, lane: int) -> int:
    """Where the values for a slice of lanes start."""
    return length // _STEP * lane // LANES * _STEP


@helper(inline="always")
def _product(first: np.ndarray, second: np.ndarray, at: int) -> Any:
    return simd.multiply(simd.load_slice(first, at), simd.load_slice(second, at))


@helper
def next_two(
    values: np.ndarray, cut: float, sign: float, skipped: int, ahead: np.ndarray
) -> tuple[float, float]:
    """Of the values times `sign` that are at most `cut`, the two greatest after `skipped`."""
    cuts, signs, address = simd.splat(cut), simd.splat(sign), ahead[0]
    floor = simd.splat(values.dtype.type(-np.inf))
    top = (floor, floor, floor, floor)
    for i in range(0, len(values), LANES):
        address = passes.fetch(address, CACHE_LINE)
        vector = simd.multiply(simd.load(values, i), signs)
        top = _entered(top, simd.where_up_to(vector, cuts, vector, floor))
    ahead[0] = address
    total, last, following = _take(top, skipped + 1)
    return (sign * last, sign * following) if total == total else (np.nan, np.nan)


@helper(inline="always")
def _entered(top: Four, values: Any) -> Four:
    d, c, b, a = top
    a, values = simd.maximum(a, values), simd.minimum(a, values)
    b, values = simd.maximum(b, values), simd.minimum(b, values)
    c, values = simd.maximum(c, values), simd.minimum(c, values)
    return simd.maximum(d, values), c, b, a


@helper(inline="always")
def _appended(top: Four, part: Four) -> Four:
    (a, b, c, d), (e, f, g, h) = top, part
    return simd.appended(a, e), simd.appended(b, f), simd.appended(c, g), simd.appended(d, h)


@helper(inline="always")
def _within(values: Any, under: Any, above: Any, chosen: Any, otherwise: Any) -> Any:
    inside = simd.where_above(values, under, chosen, otherwise)
    return simd.where_up_to(values, above, inside, otherwise)


@helper(inline="always")
def _take(top: Four, count: int) -> tuple[float, float, float]:
    """The sum of the `count` greatest, the last of them, and the next."""
    d, c, b, a = top
    last = best = simd.greatest(a)
    # What lies under a lane's fourth place is unknown, and so might be the greatest.
    unknown, total = simd.splat(type(best)(np.inf)), 0.0
    for _ in range(count):
        lane = trailing_zeros(simd.bits_up_to(simd.splat(best), a))
        a, b = simd.at_lane(lane, b, a), simd.at_lane(lane, c, b)
        c, d = simd.at_lane(lane, d, c), simd.at_lane(lane, unknown, d)
        total, last, best = total + best, best, simd.greatest(a)
    return total if abs(total + best) < np.inf else np.nan, np.float64(last), np.float64(best)
