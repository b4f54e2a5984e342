"""Order statistics of many rows, by counting instead of sorting.

One coordinate's values at a time are formed in a buffer that stays in the cache.
"""

import numpy as np

from fedpoison.gradients.kernels import passes, top_k
from fedpoison.gradients.kernels.compiling import aligned, helper, parallel, scratch
from fedpoison.gradients.kernels.cuts import find_cut
from fedpoison.gradients.kernels.simd import LANES

_COLUMNS_PER_TASK = 64
_MAX_TASKS = 128
_APART = 4  # keeps what two threads write out of one cache line
# NumPy's integers, since Numba compiles a function again for each Python constant that it is given.
_EXACT, _NEAR = np.int64(0), np.int64(top_k.REACH // 2)


def trimmed_mean(
    residuals: np.ndarray, columns: np.ndarray, extras: np.ndarray, copies: np.ndarray, trim: int
) -> np.ndarray:
    """By coordinate, over the products of (c, n) `residuals` and (k, n) `columns`,
    and `copies[i]` copies of each (c·k,) `extras[i]`."""
    (width, height), outputs = columns.shape, len(residuals)
    count, means = height + sum(copies.tolist()), np.empty((outputs, width))
    tasks = min(2 * -(-width // (2 * _COLUMNS_PER_TASK)), _MAX_TASKS)
    buffers = scratch(tasks, -(-count // LANES) * LANES, columns.dtype)
    # Neighbouring coordinates are alike, so each output's searches start from their last answers.
    guesses = np.zeros((tasks, outputs + _APART, 2, 2))
    ahead = np.zeros((tasks, 4 * _APART), np.int64)
    solve = _medians if count - 2 * trim <= 2 else _trimmed_means
    solve(tasks, residuals, columns, extras, copies, trim, buffers, guesses, ahead, means)
    return means.ravel()


@parallel
@helper(error_model="numpy")
def _trimmed_means(
    task: int,
    worker: int,
    residuals: np.ndarray,
    columns: np.ndarray,
    extras: np.ndarray,
    copies: np.ndarray,
    trim: int,
    buffers: np.ndarray,
    guesses: np.ndarray,
    aheads: np.ndarray,
    means: np.ndarray,
) -> None:
    buffer, ahead = aligned(buffers, worker), aheads[task]
    width, height = columns.shape
    for column in _share(task, len(aheads), width):
        _look_ahead(columns, column, ahead)
        for output in range(len(residuals)):
            factors, total = (residuals[output], columns[column]), np.nan
            filled = _put_extras(extras, copies, output * width + column, buffer)
            if trim <= top_k.REACH and height >= 4 * LANES:
                total = top_k.trimmed_sum(*factors, buffer, filled, trim, ahead)
            if total != total:
                _put_products(*factors, buffer, filled, ahead)
                total = _trimmed_sum(buffer, height + filled, trim, guesses[task, output], ahead)
            means[output, column] = total / (height + filled - 2 * trim)


@parallel
@helper
def _medians(
    task: int,
    worker: int,
    residuals: np.ndarray,
    columns: np.ndarray,
    extras: np.ndarray,
    copies: np.ndarray,
    trim: int,
    buffers: np.ndarray,
    guesses: np.ndarray,
    aheads: np.ndarray,
    means: np.ndarray,
) -> None:
    buffer, ahead = aligned(buffers, worker), aheads[task]
    width, height = columns.shape
    for column in _share(task, len(aheads), width):
        _look_ahead(columns, column, ahead)
        for output in range(len(residuals)):
            filled = _put_extras(extras, copies, output * width + column, buffer)
            _put_products(residuals[output], columns[column], buffer, filled, ahead)
            guess = guesses[task, output, 0]
            means[output, column] = _median(buffer, height + filled, guess, ahead)


@helper(error_model="numpy")
def _share(task: int, tasks: int, width: int) -> range:
    """Last columns first: the clients have just read those, and they may still be cached."""
    return range((tasks - task - 1) * width // tasks, (tasks - task) * width // tasks)


@helper
def _look_ahead(columns: np.ndarray, column: int, ahead: np.ndarray) -> None:
    following = np.int64(columns.ctypes.data) + (column + 1) * columns.strides[0]
    ahead[0] = min(max(ahead[0], following), following + columns.strides[0])


@helper
def _put_extras(extras: np.ndarray, copies: np.ndarray, coordinate: int, buffer: np.ndarray) -> int:
    filled = 0
    for i in range(len(extras)):
        for _ in range(copies[i]):
            buffer[filled] = extras[i, coordinate]
            filled += 1
    return filled


@helper
def _put_products(
    residuals: np.ndarray, features: np.ndarray, buffer: np.ndarray, filled: int, ahead: np.ndarray
) -> None:
    """Before the `filled` values that the buffer starts with, where they are aligned."""
    for i in range(filled - 1, -1, -1):
        buffer[len(features) + i] = buffer[i]
    passes.multiply(residuals, features, buffer, ahead)
    for i in range(filled + len(features), len(buffer)):
        buffer[i] = np.nan


@helper
def _median(values: np.ndarray, count: int, guess: np.ndarray, ahead: np.ndarray) -> float:
    real, rank = values.dtype.type, count // 2
    # A cut near the middle is enough, if `top_k` can go the rest of the way.
    cut, below, _ = find_cut(values, count, rank, guess, ahead, _NEAR)
    lower = upper = np.nan
    if rank < below <= rank + top_k.REACH:
        upper, lower = top_k.next_two(values, cut, real(1), below - rank - 1, ahead)
    elif rank - top_k.REACH <= below < rank:
        flipped = np.nextafter(-cut, real(-np.inf))
        lower, upper = top_k.next_two(values, flipped, real(-1), rank - below - 1, ahead)
    if upper != upper:
        if below != rank:
            cut, below, _ = find_cut(values, count, rank, guess, ahead, _EXACT)
        lower = upper = np.float64(passes.least_above(values, cut))
        if below == rank:
            lower = np.float64(passes.greatest_up_to(values, cut))
    return upper if count % 2 else upper / 2 + lower / 2


@helper
def _trimmed_sum(
    values: np.ndarray, count: int, trim: int, guesses: np.ndarray, ahead: np.ndarray
) -> float:
    stop = count - trim
    low, below_low, through_low = find_cut(values, count, trim, guesses[0], ahead, _EXACT)
    high, below_high, _ = find_cut(values, count, stop, guesses[1], ahead, _EXACT)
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
