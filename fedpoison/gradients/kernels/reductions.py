"""Single passes over a contiguous matrix, accumulated in float64."""

import numpy as np
from numba import njit, prange

from fedpoison.gradients.kernels import REORDER, passes, simd
from fedpoison.gradients.kernels.simd import SLICE

_SPAN = 1024  # columns whose accumulators stay in the L1 cache
_TASKS = 16
_TILE = 16


@njit(cache=True, parallel=True)
def dot_rows(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """matrix @ vectors.T"""
    height, last = len(matrix), len(matrix) - 1
    result, gap = np.empty((height, len(vectors))), -(-height // 4)
    for first in prange(gap):
        # Four distant rows at a time: memory serves four streams faster than one.
        a = int(np.int64(first))
        b, c, d = min(a + gap, last), min(a + 2 * gap, last), min(a + 3 * gap, last)
        for k in range(len(vectors)):
            totals = _dot_four(matrix, a, b, c, d, vectors[k])
            result[a, k], result[b, k], result[c, k], result[d, k] = totals
    return result


@njit(cache=True, _nrt=False)
def _dot_four(
    matrix: np.ndarray, a: int, b: int, c: int, d: int, vector: np.ndarray
) -> tuple[float, float, float, float]:
    width = len(vector)
    whole = width - width % SLICE
    p = q = r = s = simd.splat_slice(0.0)
    for j in range(0, whole, SLICE):
        shared = simd.load_slice(vector, j)
        p = simd.multiply_add(simd.widen(simd.load_slice(matrix, a * width + j)), shared, p)
        q = simd.multiply_add(simd.widen(simd.load_slice(matrix, b * width + j)), shared, q)
        r = simd.multiply_add(simd.widen(simd.load_slice(matrix, c * width + j)), shared, r)
        s = simd.multiply_add(simd.widen(simd.load_slice(matrix, d * width + j)), shared, s)
    w, x, y, z = simd.total(p), simd.total(q), simd.total(r), simd.total(s)
    for j in range(whole, width):
        w, x = w + matrix[a, j] * vector[j], x + matrix[b, j] * vector[j]
        y, z = y + matrix[c, j] * vector[j], z + matrix[d, j] * vector[j]
    return w, x, y, z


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
    spans = -(-width // (8 * _SPAN))
    bands = max(1, min(_TASKS // max(1, spans), height // 32))
    totals = np.empty((bands, width))
    for task in prange(bands * spans):
        band, span = task // spans, task % spans
        top, bottom = band * height // bands, (band + 1) * height // bands
        start, stop = span * width // spans, (span + 1) * width // spans
        _combine_band(matrix[top:bottom], weights[top:bottom], start, totals[band, start:stop])
    for band in range(1, bands):
        for j in range(width):
            totals[0, j] += totals[band, j]
    return totals[0]


@njit(cache=True)
def _combine_band(matrix: np.ndarray, weights: np.ndarray, start: int, totals: np.ndarray) -> None:
    height, width = matrix.shape
    whole = len(totals) - len(totals) % SLICE
    totals[:] = 0.0
    # Four distant rows at a time: memory serves four streams faster than one.
    gap = -(-height // 4)
    for first in range(gap):
        for j in range(0, whole, SLICE):
            sums = simd.load_slice(totals, j)
            for i in range(first, height, gap):
                entries = simd.widen(simd.load_slice(matrix, i * width + start + j))
                sums = simd.add(sums, simd.multiply(entries, simd.splat_slice(weights[i])))
            simd.store(totals, j, sums)
        for i in range(first, height, gap):
            for j in range(whole, len(totals)):
                totals[j] += weights[i] * matrix[i, start + j]


@njit(cache=True, parallel=True)
def combine_rows_by_fours(matrix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """weights @ matrix, for a multiple of four rows of weights, and at least SLICE columns."""
    height, width = matrix.shape
    result = np.empty((len(weights), width))
    for strip in prange(-(-width // SLICE)):
        start = min(strip * SLICE, width - SLICE)  # the last strip overlaps the one before
        totals = np.zeros((len(result), SLICE))
        for top in range(0, height, 4 * _TILE):
            _combine_tile(matrix, weights, top, min(top + 4 * _TILE, height), start, totals)
        for k in range(len(result)):
            for j in range(strip * SLICE, start + SLICE):
                result[k, j] = totals[k, j - start]
    return result


@njit(cache=True, _nrt=False)
def _combine_tile(
    matrix: np.ndarray, weights: np.ndarray, top: int, bottom: int, start: int, totals: np.ndarray
) -> None:
    width = matrix.shape[1]
    for k in range(0, len(totals), 4):
        at = k * SLICE
        a, b = simd.load_slice(totals, at), simd.load_slice(totals, at + SLICE)
        c, d = simd.load_slice(totals, at + 2 * SLICE), simd.load_slice(totals, at + 3 * SLICE)
        first, second, third, fourth = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for i in range(np.uintp(top), np.uintp(bottom)):  # unsigned: no check for i < 0
            offset = np.intp(i) * width + start
            passes.fetch_vector(matrix, offset + 4 * _TILE * width)
            row = simd.widen(simd.load_slice(matrix, offset))
            a = simd.multiply_add(row, simd.splat_slice(first[i]), a)
            b = simd.multiply_add(row, simd.splat_slice(second[i]), b)
            c = simd.multiply_add(row, simd.splat_slice(third[i]), c)
            d = simd.multiply_add(row, simd.splat_slice(fourth[i]), d)
        for j, sums in enumerate((a, b, c, d)):
            simd.store(totals, at + j * SLICE, sums)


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
