"""Order statistics of many rows, by counting instead of sorting.

One coordinate's values at a time are formed in a buffer that stays in the cache.
"""

import numpy as np
from numba import njit, prange

from fedpoison.gradients.kernels import passes, top_k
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
    buffer = passes.padded(count, columns)
    # Neighbouring coordinates are alike, so each output's searches start from their last answers.
    guesses = np.zeros((len(residuals), 2, 2))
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
    guesses: np.ndarray,
    ahead: np.ndarray,
) -> float:
    """Over the products, and the `filled` values that the buffer starts with."""
    count = filled + len(features)
    kept = count - 2 * trim
    if trim <= top_k.REACH and len(features) >= 4 * LANES:
        total = top_k.trimmed_sum(residuals, features, buffer, filled, trim, ahead)
        if total == total:
            return total / kept
    # The products go first, where they are aligned.
    for i in range(filled - 1, -1, -1):
        buffer[len(features) + i] = buffer[i]
    passes.multiply(residuals, features, buffer, ahead)
    for i in range(count, len(buffer)):
        buffer[i] = np.nan
    if kept <= 2:
        return _median(buffer, count, guesses[0], ahead)
    return _trimmed_sum(buffer, count, trim, guesses, ahead) / kept


@njit(cache=True, _nrt=False)
def _median(values: np.ndarray, count: int, guess: np.ndarray, ahead: np.ndarray) -> float:
    real, rank = values.dtype.type, count // 2
    # A cut near the middle is enough, if `top_k` can go the rest of the way.
    cut, below, _ = find_cut(values, count, rank, guess, ahead, top_k.REACH // 2)
    lower = upper = np.nan
    if rank < below <= rank + top_k.REACH:
        upper, lower = top_k.next_two(values, cut, real(1), below - rank - 1, ahead)
    elif rank - top_k.REACH <= below < rank:
        flipped = np.nextafter(-cut, real(-np.inf))
        lower, upper = top_k.next_two(values, flipped, real(-1), rank - below - 1, ahead)
    if upper != upper:
        if below != rank:
            cut, below, _ = find_cut(values, count, rank, guess, ahead, 0)
        lower = upper = np.float64(passes.least_above(values, cut))
        if below == rank:
            lower = np.float64(passes.greatest_up_to(values, cut))
    return upper if count % 2 else upper / 2 + lower / 2


@njit(cache=True, _nrt=False)
def _trimmed_sum(
    values: np.ndarray, count: int, trim: int, guesses: np.ndarray, ahead: np.ndarray
) -> float:
    stop = count - trim
    low, below_low, through_low = find_cut(values, count, trim, guesses[0], ahead, 0)
    high, below_high, _ = find_cut(values, count, stop, guesses[1], ahead, 0)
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
