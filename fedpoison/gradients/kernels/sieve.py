"""A lightly trimmed mean of many rows, in one pass, with a coordinate in each vector lane.

Each lane holds back the greatest and the least values that it has met, and sums what falls through.
Once the extremes have gone by, nearly every row falls through whole, for two comparisons.
"""

from typing import Any

import numpy as np
from numba import njit, prange

from fedpoison.gradients.kernels import passes, simd
from fedpoison.gradients.kernels.simd import LANES

_MAX_TASKS = 16
_AHEAD = 12  # rows


@njit(cache=True, parallel=True)
def trimmed_mean(
    residuals: np.ndarray,
    order: np.ndarray,
    rows: np.ndarray,
    extras: np.ndarray,
    sources: np.ndarray,
    trim: int,
) -> np.ndarray:
    """By coordinate, over the products of (c, n) `residuals` and (n, k) `rows`, and the (c·k,)
    rows `extras[sources]`. Each output takes the extras, and then the rows in its own `order`."""
    outputs, (height, width) = len(residuals), rows.shape
    factors, places = _queued(residuals, order, len(sources))
    strips = -(-width // LANES)
    means, tasks = np.empty((outputs, strips * LANES)), min(strips, _MAX_TASKS)
    for task in prange(tasks):
        strip = passes.padded((height + len(sources)) * LANES, rows)
        held = passes.padded(2 * trim * LANES, rows)
        for index in range(task * strips // tasks, (task + 1) * strips // tasks):
            start, size = index * LANES, min(LANES, width - index * LANES)
            for i in range(height):
                passes.fetch_vector(rows, (i + _AHEAD) * width + start)
                passes.copy_vector(rows, i, start, size, strip, i)
            for output in range(outputs):
                for i in range(len(sources)):
                    column = output * width + start
                    passes.copy_vector(extras, sources[i], column, size, strip, height + i)
                _sift(factors[output], places[output], strip, held, means[output], start)
    return means[:, :width]


@njit(cache=True)
def _queued(residuals: np.ndarray, order: np.ndarray, extras: int) -> tuple[np.ndarray, np.ndarray]:
    """For each output and step, a factor and the place of a vector in the strip."""
    outputs, height = residuals.shape
    factors = np.empty((outputs, extras + height), residuals.dtype)
    places = np.empty(factors.shape, np.int64)
    for output in range(outputs):
        for step in range(extras + height):
            row = height + step if step < extras else order[output, step - extras]
            factors[output, step] = 1 if step < extras else residuals[output, row]
            places[output, step] = row * LANES
    return factors, places


@njit(cache=True, _nrt=False)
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
        _least_out(values, held, 0, last)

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


@njit(cache=True, _nrt=False, forceinline=True)
def _least_out(values: Any, held: np.ndarray, first: int, last: int) -> Any:
    """Put the values among the held from `first` to `last`, and take the least out."""
    out = upper = simd.load(held, first)
    for place in range(first, last, LANES):
        lower, upper = upper, simd.load(held, place + LANES)
        simd.store(held, place, simd.minimum(simd.maximum(values, lower), upper))
    simd.store(held, last, simd.maximum(values, upper))
    return simd.minimum(values, out)


@njit(cache=True, _nrt=False, forceinline=True)
def _greatest_out(values: Any, held: np.ndarray, last: int) -> Any:
    out = lower = simd.load(held, last)
    for place in range(last, 0, -LANES):
        upper, lower = lower, simd.load(held, place - LANES)
        simd.store(held, place, simd.maximum(simd.minimum(values, upper), lower))
    simd.store(held, 0, simd.minimum(values, lower))
    return simd.maximum(values, out)
