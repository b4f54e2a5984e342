"""Single passes over a contiguous matrix, accumulated in float64."""

from typing import Any

import numpy as np

from fedpoison.gradients.kernels import passes, simd
from fedpoison.gradients.kernels.compiling import helper, parallel
from fedpoison.gradients.kernels.simd import SLICE

_SPAN = 1024  # columns whose accumulators stay in the L1 cache
_TASKS = 16
_TILE = 16


def dot_rows(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """matrix @ vectors.T"""
    result = np.empty((len(matrix), len(vectors)))
    _dot_rows(-(-len(matrix) // 4), matrix, vectors, result)
    return result


@parallel
@helper
def _dot_rows(a: int, _: int, matrix: np.ndarray, vectors: np.ndarray, result: np.ndarray) -> None:
    """Four distant rows at a time: memory serves four streams faster than one."""
    last, gap = len(matrix) - 1, (len(matrix) + 3) >> 2
    b, c, d = min(a + gap, last), min(a + 2 * gap, last), min(a + 3 * gap, last)
    for k in range(len(vectors)):
        totals = _dot_four(matrix, a, b, c, d, vectors[k])
        result[a, k], result[b, k], result[c, k], result[d, k] = totals


@helper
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


def row_squares(matrix: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Each row's squared distance to `point`."""
    result = np.empty(len(matrix))
    _row_square(len(matrix), matrix, point, result)
    return result


@parallel
@helper(fastmath={"reassoc", "contract"})  # the sum may vectorise, and NaN keeps its meaning
def _row_square(i: int, _: int, matrix: np.ndarray, point: np.ndarray, result: np.ndarray) -> None:
    total = 0.0
    for j in range(len(point)):
        gap = matrix[i, j] - point[j]
        total += gap * gap
    result[i] = total


def own_squares(matrix: np.ndarray) -> np.ndarray:
    """Each row's squared norm."""
    result = np.empty(len(matrix))
    _own_square(len(matrix), matrix, result)
    return result


@parallel
@helper(error_model="numpy")
def _own_square(i: int, _: int, matrix: np.ndarray, result: np.ndarray) -> None:
    """Four distant parts of the row at a time: memory serves four streams faster than one."""
    width = matrix.shape[1]
    part = width // (4 * SLICE) * SLICE
    p = q = r = s = simd.splat_slice(0.0)
    for j in range(i * width, i * width + part, SLICE):
        p, q = _plus_square(p, matrix, j), _plus_square(q, matrix, j + part)
        r, s = _plus_square(r, matrix, j + 2 * part), _plus_square(s, matrix, j + 3 * part)
    total = simd.total(simd.add(simd.add(p, q), simd.add(r, s)))
    for j in range(4 * part, width):
        total += np.float64(matrix[i, j]) * matrix[i, j]
    result[i] = total


@helper(forceinline=True)
def _plus_square(sums: Any, matrix: np.ndarray, offset: int) -> Any:
    entries = simd.widen(simd.load_slice(matrix, offset))
    return simd.multiply_add(entries, entries, sums)


def combine_rows(matrix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """weights @ matrix"""
    height, width = matrix.shape
    spans = -(-width // (8 * _SPAN))
    bands = max(1, min(_TASKS // max(1, spans), height // 32))
    totals = np.zeros((bands, width))
    _combine_rows(bands * spans, matrix, weights, spans, totals)
    with np.errstate(all="ignore"):
        return totals.sum(0) if bands > 1 else totals[0]


@parallel
@helper(error_model="numpy")
def _combine_rows(
    task: int, _: int, matrix: np.ndarray, weights: np.ndarray, spans: int, totals: np.ndarray
) -> None:
    (height, width), bands = matrix.shape, len(totals)
    band, span = task // spans, task % spans
    top, bottom = band * height // bands, (band + 1) * height // bands
    start, stop = span * width // spans, (span + 1) * width // spans
    _combine_band(matrix[top:bottom], weights[top:bottom], start, totals[band, start:stop])


@helper(error_model="numpy")
def _combine_band(matrix: np.ndarray, weights: np.ndarray, start: int, totals: np.ndarray) -> None:
    height, width = matrix.shape
    whole = len(totals) - len(totals) % SLICE
    # Four distant rows at a time: memory serves four streams faster than one.
    gap = (height + 3) // 4
    for a in range(gap):
        b, q = _weighted_row(weights, a + gap, a)
        c, r = _weighted_row(weights, a + 2 * gap, a)
        d, s = _weighted_row(weights, a + 3 * gap, a)
        p, at = (
            weights[a],
            (a * width + start, b * width + start, c * width + start, d * width + start),
        )
        for j in range(0, whole, SLICE):
            sums = _plus(simd.load_slice(totals, j), p, matrix, at[0] + j)
            sums = _plus(_plus(sums, q, matrix, at[1] + j), r, matrix, at[2] + j)
            simd.store(totals, j, _plus(sums, s, matrix, at[3] + j))
        for j in range(whole, len(totals)):
            k = start + j
            totals[j] = (
                totals[j]
                + p * matrix[a, k]
                + q * matrix[b, k]
                + r * matrix[c, k]
                + s * matrix[d, k]
            )


@helper(forceinline=True)
def _weighted_row(weights: np.ndarray, row: int, instead: int) -> tuple[int, float]:
    """Past the end, a row that is being read anyway, at a weight of zero."""
    return (row, weights[row]) if row < len(weights) else (instead, 0.0)


@helper(forceinline=True)
def _plus(sums: Any, weight: float, matrix: np.ndarray, offset: int) -> Any:
    entries = simd.widen(simd.load_slice(matrix, offset))
    return simd.add(sums, simd.multiply(entries, simd.splat_slice(weight)))


def combine_rows_by_fours(matrix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """weights @ matrix, for a multiple of four rows of weights, and at least SLICE columns."""
    strips = -(-matrix.shape[1] // SLICE)
    result = np.empty((len(weights), matrix.shape[1]))
    _combine_strip(strips, matrix, weights, np.zeros((strips, len(weights), SLICE)), result)
    return result


@parallel
@helper
def _combine_strip(
    strip: int, _: int, matrix: np.ndarray, weights: np.ndarray, sums: np.ndarray, out: np.ndarray
) -> None:
    (height, width), totals = matrix.shape, sums[strip]
    start = min(strip * SLICE, width - SLICE)  # the last strip overlaps the one before
    for top in range(0, height, 4 * _TILE):
        _combine_tile(matrix, weights, top, min(top + 4 * _TILE, height), start, totals)
    for k in range(len(out)):
        for j in range(strip * SLICE, start + SLICE):
            out[k, j] = totals[k, j - start]


@helper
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


def column_squares(matrix: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Each column's squared distance to `point`."""
    result = np.zeros(matrix.shape[1])
    _column_squares(-(-len(result) // _SPAN), matrix, point, result)
    return result


@parallel
@helper
def _column_squares(
    span: int, _: int, matrix: np.ndarray, point: np.ndarray, result: np.ndarray
) -> None:
    start = span * _SPAN
    totals = result[start : start + _SPAN]
    for i in range(len(matrix)):
        row = matrix[i, start : start + _SPAN]
        for j in range(len(totals)):
            gap = row[j] - point[i]
            totals[j] += gap * gap


def spreads(matrix: np.ndarray) -> np.ndarray:
    """Each column's sum of squares about its own mean."""
    means, result = np.zeros((2, matrix.shape[1]))
    _spreads(-(-len(result) // _SPAN), matrix, means, result)
    return result


@parallel
@helper(error_model="numpy")
def _spreads(span: int, _: int, matrix: np.ndarray, means: np.ndarray, result: np.ndarray) -> None:
    start = span * _SPAN
    centres, totals = means[start : start + _SPAN], result[start : start + _SPAN]
    for i in range(len(matrix)):
        row = matrix[i, start : start + _SPAN]
        for j in range(len(centres)):
            centres[j] += row[j]
    for j in range(len(centres)):
        centres[j] /= len(matrix)
    for i in range(len(matrix)):
        row = matrix[i, start : start + _SPAN]
        for j in range(len(totals)):
            gap = row[j] - centres[j]
            totals[j] += gap * gap


def add_scaled(vector: np.ndarray, factor: float, other: np.ndarray, out: np.ndarray) -> None:
    """vector + factor · other, into `out`."""
    _add_scaled(_TASKS, vector, factor, other, out)


@parallel
@helper(error_model="numpy")
def _add_scaled(
    task: int, _: int, vector: np.ndarray, factor: float, other: np.ndarray, out: np.ndarray
) -> None:
    start, stop = task * len(out) // _TASKS, (task + 1) * len(out) // _TASKS
    for j in range(np.uintp(start), np.uintp(stop)):  # unsigned: no check for j < 0
        out[j] = vector[j] + factor * other[j]


def transpose(matrix: np.ndarray) -> np.ndarray:
    """A copy, made tile by tile to stay in the cache."""
    result = np.empty(matrix.shape[::-1], matrix.dtype)
    _transpose_tile(-(-len(result) // _TILE), matrix, result)
    return result


@parallel
@helper
def _transpose_tile(tile: int, _: int, matrix: np.ndarray, result: np.ndarray) -> None:
    source = matrix[:, tile * _TILE : (tile + 1) * _TILE]
    target = result[tile * _TILE : (tile + 1) * _TILE]
    for top in range(0, len(matrix), 4 * _TILE):
        block = source[top : top + 4 * _TILE]
        for j in range(len(target)):
            line = target[j, top:]
            for i in range(len(block)):
                line[i] = block[i, j]
