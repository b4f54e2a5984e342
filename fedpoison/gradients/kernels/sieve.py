"""A lightly trimmed mean of many rows, in one pass, with a coordinate in each vector lane.

Each lane holds back the greatest and the least values that it has met, and sums what falls through.
Once the extremes have gone by, nearly every row falls through whole, for two comparisons.
"""

from typing import Any

import numpy as np

from fedpoison.gradients.kernels import passes, simd
from fedpoison.gradients.kernels.compiling import aligned, helper, parallel, scratch
from fedpoison.gradients.kernels.simd import LANES

_AHEAD = 12  # rows


def trimmed_mean(
    residuals: np.ndarray, rows: np.ndarray, extras: np.ndarray, sources: np.ndarray, trim: int
) -> np.ndarray:
    """By coordinate, over the products of (c, n) `residuals` and (n, k) `rows`, and the (c·k,)
    rows `extras[sources]`."""
    outputs, (height, width) = len(residuals), rows.shape
    # For each output and step, a factor and the place of a vector in the strip. The extras go
    # first, and then the largest residuals, which give most of the extremes.
    factors = np.ones((outputs, len(sources) + height), residuals.dtype)
    places = np.empty(factors.shape, np.int64)
    order = np.argsort(-np.abs(residuals))
    factors[:, len(sources) :] = np.take_along_axis(residuals, order, 1)
    places[:, : len(sources)], places[:, len(sources) :] = height + np.arange(len(sources)), order
    strips = -(-width // LANES)
    means = np.empty((outputs, strips * LANES))
    buffers = (scratch(strips, n * LANES, rows.dtype) for n in (factors.shape[1], 2 * trim))
    _sift_strip(strips, factors, places * LANES, rows, extras, sources, *buffers, means)
    return means[:, :width]


@parallel
@helper
def _sift_strip(
    index: int,
    worker: int,
    factors: np.ndarray,
    places: np.ndarray,
    rows: np.ndarray,
    extras: np.ndarray,
    sources: np.ndarray,
    strips: np.ndarray,
    holds: np.ndarray,
    means: np.ndarray,
) -> None:
    strip, held, (height, width) = aligned(strips, worker), aligned(holds, worker), rows.shape
    start, size = index * LANES, min(LANES, width - index * LANES)
    for i in range(height):
        passes.fetch_vector(rows, (i + _AHEAD) * width + start)
        passes.copy_vector(rows, i, start, size, strip, i)
    for output in range(len(factors)):
        for i in range(len(sources)):
            passes.copy_vector(extras, sources[i], output * width + start, size, strip, height + i)
        _sift(factors[output], places[output], strip, held, means[output], start)


@helper
def _sift(
    factors: np.ndarray,
    places: np.ndarray,
    strip: np.ndarray,
    held: np.ndarray,
    means: np.ndarray,
    start: int,
) -> None:
    """`held` is in increasing order: the least values in one half, the greatest in the other."""
    real, trimmed = strip.dtype.type, len(held) // LANES
    middle, last = len(held) // 2, len(held) - LANES
    for place in range(0, len(held), LANES):
        simd.store(held, place, simd.splat(real(-np.inf)))
    for step in range(trimmed):
        values = simd.multiply(simd.load(strip, places[step]), simd.splat(factors[step]))
        _least_out(values, held, np.int64(0), last)

    low, high, totals = simd.load(held, middle - LANES), simd.load(held, middle), simd.splat(0.0)
    for step in range(np.uintp(trimmed), np.uintp(len(places))):  # unsigned: no check for step < 0
        values = simd.multiply(simd.load(strip, places[step]), simd.splat(factors[step]))
        if simd.any_above(values, high):
            values = _least_out(values, held, middle, last)
            high = simd.load(held, middle)
        if simd.any_above(low, values):
            values = _greatest_out(values, held, middle - LANES)
            low = simd.load(held, middle - LANES)
        totals = simd.add(totals, simd.widen(values))
    simd.store(means, start, simd.divide(totals, simd.splat(float(len(places) - trimmed))))


@helper(forceinline=True)
def _least_out(values: Any, held: np.ndarray, first: int, last: int) -> Any:
    """Put the values among the held from `first` to `last`, and take the least out."""
    out = upper = simd.load(held, first)
    for place in range(first, last, LANES):
        lower, upper = upper, simd.load(held, place + LANES)
        simd.store(held, place, simd.minimum(simd.maximum(values, lower), upper))
    simd.store(held, last, simd.maximum(values, upper))
    return simd.minimum(values, out)


@helper(forceinline=True)
def _greatest_out(values: Any, held: np.ndarray, last: int) -> Any:
    out = lower = simd.load(held, last)
    for place in range(last, 0, -LANES):
        upper, lower = lower, simd.load(held, place - LANES)
        simd.store(held, place, simd.maximum(simd.minimum(values, upper), lower))
    simd.store(held, 0, simd.minimum(values, lower))
    return simd.maximum(values, out)
