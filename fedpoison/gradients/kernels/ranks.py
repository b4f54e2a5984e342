"""Which of a few rows a trimmed mean keeps, by counting each value's rank."""

import numpy as np

from fedpoison.gradients.kernels.compiling import helper, parallel

MOST_ROWS = 128  # counting costs n for each value, and sorting log n
_STRIP = 256
_TASK = 64 * _STRIP


def kept(rows: np.ndarray, trim: int) -> np.ndarray:
    """How many of each row's values are kept. Equal ones share their places."""
    tasks = -(-rows.shape[1] // _TASK)
    totals = np.zeros((tasks, len(rows), _STRIP))
    _count(tasks, rows, trim, np.empty((tasks, 2, _STRIP), np.int32), totals)
    return totals.sum((0, 2))


@parallel
@helper(error_model="numpy")
def _count(
    task: int, worker: int, rows: np.ndarray, trim: int, ranks: np.ndarray, totals: np.ndarray
) -> None:
    below, upto = ranks[task, 0], ranks[task, 1]
    first, last = np.int32(trim), np.int32(len(rows) - trim)
    for start in range(task * _TASK, min((task + 1) * _TASK, rows.shape[1]), _STRIP):
        for i in range(len(rows)):
            strip, total = rows[i, start : start + _STRIP], totals[task, i]
            for j in range(len(strip)):
                below[j] = upto[j] = 0
            for k in range(len(rows)):
                other = rows[k, start : start + _STRIP]
                for j in range(len(strip)):
                    below[j] += other[j] < strip[j]
                    upto[j] += other[j] <= strip[j]
            for j in range(len(strip)):
                places = max(min(upto[j], last) - max(below[j], first), 0)
                total[j] += np.int32(places) / np.int32(upto[j] - below[j])
