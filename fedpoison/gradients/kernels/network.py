"""Order statistics of few rows: a sorting network, applied to many coordinates at once."""

from functools import cache

import numpy as np
from numba import njit, prange

from fedpoison.gradients.kernels import passes, simd
from fedpoison.gradients.kernels.simd import LANES

_BLOCK = 4 * LANES
_TASK = 16 * _BLOCK


@cache
def comparators(count: int) -> np.ndarray:
    """Batcher's odd-even merge sort of `count` wires, as (lower, upper) pairs."""
    pairs = []
    run = 1
    while run < count:
        gap = run
        while gap:
            for start in range(gap % run, count - gap, 2 * gap):
                for wire in range(start, min(start + gap, count - gap)):
                    if wire // (2 * run) == (wire + gap) // (2 * run):
                        pairs.append((wire, wire + gap))
            gap //= 2
        run *= 2
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)


@njit(cache=True, parallel=True)
def trimmed_mean(
    rows: np.ndarray, extras: np.ndarray, sources: np.ndarray, pairs: np.ndarray, trim: int
) -> np.ndarray:
    """By coordinate, over `rows` and `extras[sources]`."""
    width = rows.shape[1]
    means = np.empty(-(-width // _BLOCK) * _BLOCK)
    for task in prange(-(-width // _TASK)):
        wires = passes.padded((len(rows) + len(sources)) * _BLOCK, rows)
        for start in range(task * _TASK, min((task + 1) * _TASK, width), _BLOCK):
            for i in range(len(rows)):
                _copy_block(rows, i, start, wires, i)
            for i in range(len(sources)):
                _copy_block(extras, sources[i], start, wires, len(rows) + i)
            _sort(wires, pairs)
            _average(wires, trim, means, start)
    return means[:width]


@njit(cache=True, _nrt=False)
def _copy_block(matrix: np.ndarray, row: int, start: int, wires: np.ndarray, wire: int) -> None:
    width = matrix.shape[1]
    if start + _BLOCK > width:
        for j in range(width - start):
            wires[wire * _BLOCK + j] = matrix[row, start + j]
        return
    for j in range(0, _BLOCK, LANES):
        offset = row * width + start + j
        # There are more rows than the processor follows by itself.
        following = np.int64(matrix.ctypes.data) + (offset + 2 * _BLOCK) * matrix.itemsize
        simd.prefetch(following)
        simd.prefetch(following + LANES // 2 * matrix.itemsize)
        simd.store(wires, wire * _BLOCK + j, simd.load(matrix, offset))


@njit(cache=True, _nrt=False)
def _sort(wires: np.ndarray, pairs: np.ndarray) -> None:
    for pair in range(len(pairs)):
        lower, upper = pairs[pair, 0] * _BLOCK, pairs[pair, 1] * _BLOCK
        for j in range(0, _BLOCK, LANES):
            a, b = simd.load(wires, lower + j), simd.load(wires, upper + j)
            simd.store(wires, lower + j, simd.minimum(a, b))
            simd.store(wires, upper + j, simd.maximum(a, b))


@njit(cache=True, _nrt=False)
def _average(wires: np.ndarray, trim: int, means: np.ndarray, start: int) -> None:
    count = len(wires) // _BLOCK
    for j in range(0, _BLOCK, LANES):
        totals = simd.splat(0.0)
        for wire in range(trim, count - trim):
            totals = simd.add(totals, simd.widen(simd.load(wires, wire * _BLOCK + j)))
        simd.store(means, start + j, totals)
    for j in range(start, start + _BLOCK):
        means[j] /= count - 2 * trim
