"""Order statistics of many rows, by counting instead of sorting.

One coordinate's values at a time are formed in a buffer that stays in the cache.
"""

import numpy as np
from numba import njit, prange

from fedpoison.gradients.kernels import groups, passes
from fedpoison.gradients.kernels.cuts import find_cut
from fedpoison.gradients.kernels.simd import LANES

_COLUMNS_PER_TASK = 64
_MAX_TASKS = 128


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
        # Last columns first: the clients have just read those, and they may still be cached.
        start, stop = (tasks - task - 1) * width // tasks, (tasks - task) * width // tasks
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
    buffer, grouping = passes.padded(count, columns), groups.plan(height, trim, columns)
    # Neighbouring coordinates are alike, so each output's searches start from their last answers.
    guesses = np.zeros((len(residuals), 4, 2))
    ahead = np.zeros(1, np.int64)
    for column in range(start, stop):
        following = np.int64(columns.ctypes.data) + (column + 1) * columns.strides[0]
        ahead[0] = min(max(ahead[0], following), following + columns.strides[0])
        for output in range(len(residuals)):
            filled = 0
            for i in range(len(extras)):
                for _ in range(copies[i]):
                    buffer[filled] = extras[i, output * width + column]
                    filled += 1
            means[output, column] = _solve_coordinate(
                residuals[output],
                columns[column],
                buffer,
                filled,
                trim,
                grouping,
                guesses[output],
                ahead,
            )


@njit(cache=True, _nrt=False)
def _solve_coordinate(
    residuals: np.ndarray,
    features: np.ndarray,
    buffer: np.ndarray,
    filled: int,
    trim: int,
    grouping: groups.Groups,
    guesses: np.ndarray,
    ahead: np.ndarray,
) -> float:
    """Over the products, and the `filled` values that the buffer starts with."""
    kept, grouped, settled = filled + len(features) - 2 * trim, grouping.edges[-1], 0.0
    passes.multiply(residuals[grouped:], features[grouped:], buffer[filled:], ahead)
    filled += len(features) - grouped
    if grouped:
        groups.summarise(grouping, residuals, features, ahead)
        low, high = groups.choose_cuts(grouping, buffer[:filled], trim, guesses[2:], ahead)
        opened, settled = groups.open_outside(
            grouping, residuals, features, low, high, buffer[filled:]
        )
        filled += opened
        guesses[0, 0], guesses[0, 1] = low, guesses[2, 1]
        guesses[1, 0], guesses[1, 1] = high, guesses[3, 1]
    values = buffer[: -(-filled // LANES) * LANES]
    for i in range(filled, len(values)):
        values[i] = np.nan
    if kept <= 2:
        return _median(values, filled, guesses[0], ahead)
    return (settled + _trimmed_sum(values, filled, trim, guesses, ahead)) / kept


@njit(cache=True, _nrt=False)
def _median(values: np.ndarray, count: int, guess: np.ndarray, ahead: np.ndarray) -> float:
    cut, below, _ = find_cut(values, count, count // 2, guess, ahead)
    upper = np.float64(passes.least_above(values, cut))
    if count % 2 or below < count // 2:
        return upper
    return upper / 2 + np.float64(passes.greatest_up_to(values, cut)) / 2


@njit(cache=True, _nrt=False)
def _trimmed_sum(
    values: np.ndarray, count: int, trim: int, guesses: np.ndarray, ahead: np.ndarray
) -> float:
    stop = count - trim
    low, below_low, through_low = find_cut(values, count, trim, guesses[0], ahead)
    high, below_high, _ = find_cut(values, count, stop, guesses[1], ahead)
    # Only what is kept is summed: a total less its extremes would cancel against a huge poison.
    ties = 0.0
    if below_low < trim:
        low = passes.least_above(values, low)
        if through_low >= stop:
            return (stop - trim) * np.float64(low)
        ties += (through_low - trim) * np.float64(low)
    if below_high < stop:
        ties += (stop - below_high) * np.float64(passes.least_above(values, high))
    return ties + passes.sum_between(values, low, high, ahead)
