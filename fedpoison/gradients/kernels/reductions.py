"""Single passes over a contiguous matrix, accumulated in float64."""

import numpy as np
from numba import njit, prange

from fedpoison.gradients.kernels import REORDER

_SPAN = 1024  # columns whose accumulators stay in the L1 cache
_TILE = 16


@njit(cache=True, parallel=True, fastmath=REORDER)
def dot_rows(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """matrix @ vector"""
    result = np.empty(len(matrix))
    for i in prange(len(matrix)):
        total = 0.0
        for j in range(len(vector)):
            total += matrix[i, j] * vector[j]
        result[i] = total
    return result


@njit(cache=True, parallel=True, fastmath=REORDER)
def row_squares(matrix: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Each row's squared distance to `point`."""
    result = np.empty(len(matrix))
    for i in prange(len(matrix)):
        total = 0.0
        for j in range(len(point)):
            total += (matrix[i, j] - point[j]) ** 2
        result[i] = total
    return result


@njit(cache=True, parallel=True)
def combine_rows(matrix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """weights @ matrix"""
    height, width = matrix.shape
    result = np.empty(width)
    spans = 2 * -(-width // (4 * _SPAN))
    for span in prange(spans):
        start, stop = span * width // spans, (span + 1) * width // spans
        totals = np.zeros(stop - start)
        # Four rows at a time, so that the accumulators are not the bottleneck.
        for i in range(0, height - 3, 4):
            a, b = matrix[i, start:stop], matrix[i + 1, start:stop]
            c, d = matrix[i + 2, start:stop], matrix[i + 3, start:stop]
            p, q, r, s = weights[i : i + 4]
            for j in range(len(totals)):
                totals[j] += (p * a[j] + q * b[j]) + (r * c[j] + s * d[j])
        for i in range(height - height % 4, height):
            a = matrix[i, start:stop]
            for j in range(len(totals)):
                totals[j] += weights[i] * a[j]
        for j in range(len(totals)):
            result[start + j] = totals[j]
    return result


@njit(cache=True, parallel=True)
def column_squares(matrix: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Each column's squared distance to `point`."""
    result = np.zeros(matrix.shape[1])
    for span in prange(-(-len(result) // _SPAN)):
        start = span * _SPAN
        totals = result[start : start + _SPAN]
        for i in range(len(matrix)):
            row = matrix[i, start : start + _SPAN]
            for j in range(len(totals)):
                totals[j] += (row[j] - point[i]) ** 2
    return result


@njit(cache=True, parallel=True)
def transpose(matrix: np.ndarray) -> np.ndarray:
    height, width = matrix.shape
    result = np.empty((width, height), matrix.dtype)
    for tile in prange(-(-width // _TILE)):
        source = matrix[:, tile * _TILE : (tile + 1) * _TILE]
        target = result[tile * _TILE : (tile + 1) * _TILE]
        for top in range(0, height, 4 * _TILE):
            block = source[top : top + 4 * _TILE]
            for j in range(len(target)):
                line = target[j, top:]
                for i in range(len(block)):
                    line[i] = block[i, j]
    return result
