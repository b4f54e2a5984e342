"""Order statistics of many rows, by counting instead of sorting.

One coordinate's values at a time are formed in a buffer that stays in the cache.
"""

import numpy as np
from numba import njit, prange

from fedpoison.gradients.kernels import passes
from fedpoison.gradients.kernels.cuts import find_cut
from fedpoison.gradients.kernels.simd import LANES

_COLUMNS_PER_TASK = 64
_MAX_TASKS = 128
_GROUPS_PER_TRIMMED = 24


@njit(cache=True, parallel=True)
def trimmed_mean(
    residuals: np.ndarray, columns: np.ndarray, extras: np.ndarray, copies: np.ndarray, trim: int
) -> np.ndarray:
    """By coordinate, over the products of (c, n) `residuals` and (k, n) `columns`,
    and `copies[i]` copies of each (c·k,) `extras[i]`."""
    width = len(columns)
    means = np.empty((len(residuals), width))
    tasks = min(2 * -(-width // (2 * _COLUMNS_PER_TASK)), _MAX_TASKS)
    for task in prange(tasks):
        start, stop = task * width // tasks, (task + 1) * width // tasks
        _solve_columns(residuals, columns, extras, copies, trim, start, stop, means)
    return means.ravel()


@njit(cache=True)
def _solve_columns(
    residuals: np.ndarray,
    columns: np.ndarray,
    extras: np.ndarray,
    copies: np.ndarray,
    trim: int,
    start: int,
    stop: int,
    means: np.ndarray,
) -> None:
    width, height = columns.shape
    count = height + copies.sum()
    values = passes.padded(count, columns)
    groups = -(-_GROUPS_PER_TRIMMED * trim // LANES) * LANES
    groups = groups if 3 * groups <= count else 0
    minima, maxima = passes.padded(groups, columns), passes.padded(groups, columns)
    # Neighbouring coordinates are alike, so each output's searches start from their last answers.
    all_guesses = np.zeros((len(residuals), 2, 2))

    for column in range(start, stop):
        upcoming = columns[min(column + 1, width - 1)]
        for output in range(len(residuals)):
            passes.multiply(residuals[output], columns[column], values)
            filled = height
            for i in range(len(extras)):
                values[filled : filled + copies[i]] = extras[i, output * width + column]
                filled += copies[i]

            guesses = all_guesses[output]
            if count - 2 * trim <= 2:
                means[output, column] = _median(values, count, guesses[0])
                continue
            if groups:
                # The few extremes mostly lie in different groups, so a cut among the groups'
                # extremes, which is far cheaper to find, is mostly the cut among all values.
                passes.fold(values, minima, maxima)
                find_cut(minima, groups, trim, guesses[0])
                find_cut(maxima, groups, groups - trim, guesses[1])
            means[output, column] = _trimmed_mean(values, count, trim, guesses, upcoming)


@njit(cache=True)
def _median(values: np.ndarray, count: int, guess: np.ndarray) -> float:
    cut, below, _ = find_cut(values, count, count // 2, guess)
    upper = np.float64(passes.least_above(values, cut))
    if count % 2 or below < count // 2:
        return upper
    return upper / 2 + np.float64(passes.greatest_up_to(values, cut)) / 2


@njit(cache=True)
def _trimmed_mean(
    values: np.ndarray, count: int, trim: int, guesses: np.ndarray, upcoming: np.ndarray
) -> float:
    stop = count - trim
    low, below_low, through_low = find_cut(values, count, trim, guesses[0])
    high, below_high, _ = find_cut(values, count, stop, guesses[1])
    # Only what is kept is summed: a total less its extremes would cancel against a huge poison.
    ties = 0.0
    if below_low < trim:
        low = passes.least_above(values, low)
        if through_low >= stop:
            return np.float64(low)
        ties += (through_low - trim) * np.float64(low)
    if below_high < stop:
        ties += (stop - below_high) * np.float64(passes.least_above(values, high))
    return (ties + passes.sum_between(values, low, high, upcoming)) / (stop - trim)
