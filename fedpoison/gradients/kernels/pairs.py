"""Work on every pair of rows, in float64, on a tile of coordinates that stays in the cache."""

import numpy as np
from numba import njit, prange

from fedpoison.gradients.kernels import passes, simd
from fedpoison.gradients.kernels.simd import LANES, SLICE

_TILE = 8 * LANES
_TASKS = 16
_FEW_ROWS = 128  # more rows than this are shared out by row, and not by coordinate


@njit(cache=True, parallel=True)
def squared_distances(rows: np.ndarray) -> np.ndarray:
    count, tiles = len(rows), -(-rows.shape[1] // _TILE)
    spans = min(_TASKS, tiles) if count <= _FEW_ROWS else 1
    bands, even = 1 if count <= _FEW_ROWS else _TASKS, count + count % 2
    sums = np.zeros((spans, even, even))
    for task in prange(spans * bands):
        span, band = task // bands, task % bands
        tile = _blank_tile(even)
        for index in range(span * tiles // spans, (span + 1) * tiles // spans):
            _fill(tile, rows, index * _TILE, 0)
            for i in range(2 * band, even, 2 * bands):
                for j in range(i, even, 2):
                    _add_four_pairs(tile, i, j, sums[span])
    return _joined(sums, count)


@njit(cache=True, parallel=True)
def mixed(weights: np.ndarray, rows: np.ndarray, extras: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`weights` @ `rows` over `extras`. Rows of `weights` past those of `out` pad it to fours."""
    tiles = -(-out.shape[1] // _TILE)
    for task in prange(min(_TASKS, tiles)):
        tile, sums = _blank_tile(weights.shape[1]), _blank_tile(4)
        for index in range(
            task * tiles // min(_TASKS, tiles), (task + 1) * tiles // min(_TASKS, tiles)
        ):
            _fill(tile, rows, index * _TILE, 0)
            _fill(tile, extras, index * _TILE, len(rows))
            for first in range(0, len(out), 4):
                _mix_four(weights, first, tile, sums)
                for i in range(first, min(first + 4, len(out))):
                    _drain(sums, i - first, out, i, index * _TILE)
    return out


@njit(cache=True)
def _blank_tile(count: int) -> np.ndarray:
    tile = passes.padded(count * _TILE, np.empty(0))
    tile[:] = 0.0
    return tile


@njit(cache=True, _nrt=False)
def _fill(tile: np.ndarray, rows: np.ndarray, start: int, place: int) -> None:
    width = rows.shape[1]
    for i in range(len(rows)):
        offset, target = i * width + start, (place + i) * _TILE
        if start + _TILE > width:
            for k in range(_TILE):
                tile[target + k] = rows[i, start + k] if start + k < width else 0.0
            continue
        for k in range(0, _TILE, LANES):
            passes.fetch_vector(rows, offset + _TILE + k)
            simd.store(tile, target + k, simd.widen(simd.load(rows, offset + k)))


@njit(cache=True, _nrt=False)
def _drain(sums: np.ndarray, place: int, out: np.ndarray, row: int, start: int) -> None:
    width = out.shape[1]
    if start + _TILE > width:
        for k in range(width - start):
            out[row, start + k] = sums[place * _TILE + k]
        return
    for k in range(0, _TILE, LANES):
        simd.store(out, row * width + start + k, simd.load(sums, place * _TILE + k))


@njit(cache=True, inline="always")
def _add_square(total: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    gap = simd.subtract(first, second)
    return simd.multiply_add(gap, gap, total)


@njit(cache=True, _nrt=False)
def _add_four_pairs(tile: np.ndarray, i: int, j: int, sums: np.ndarray) -> None:
    ac = ad = bc = bd = simd.splat_slice(0.0)
    for k in range(0, _TILE, SLICE):
        a, b = simd.load_slice(tile, i * _TILE + k), simd.load_slice(tile, (i + 1) * _TILE + k)
        c, d = simd.load_slice(tile, j * _TILE + k), simd.load_slice(tile, (j + 1) * _TILE + k)
        ac, bc = _add_square(ac, a, c), _add_square(bc, b, c)
        ad, bd = _add_square(ad, a, d), _add_square(bd, b, d)
    sums[i, j] += simd.total(ac)
    sums[i, j + 1] += simd.total(ad)
    sums[i + 1, j] += simd.total(bc)
    sums[i + 1, j + 1] += simd.total(bd)


@njit(cache=True, _nrt=False)
def _mix_four(weights: np.ndarray, first: int, tile: np.ndarray, sums: np.ndarray) -> None:
    for k in range(0, _TILE, SLICE):
        a = b = c = d = simd.splat_slice(0.0)
        for j in range(weights.shape[1]):
            row = simd.load_slice(tile, j * _TILE + k)
            a = simd.multiply_add(row, simd.splat_slice(weights[first, j]), a)
            b = simd.multiply_add(row, simd.splat_slice(weights[first + 1, j]), b)
            c = simd.multiply_add(row, simd.splat_slice(weights[first + 2, j]), c)
            d = simd.multiply_add(row, simd.splat_slice(weights[first + 3, j]), d)
        simd.store(sums, k, a)
        simd.store(sums, _TILE + k, b)
        simd.store(sums, 2 * _TILE + k, c)
        simd.store(sums, 3 * _TILE + k, d)


@njit(cache=True)
def _joined(sums: np.ndarray, count: int) -> np.ndarray:
    squares = np.zeros((count, count))
    for span in range(len(sums)):
        for i in range(count):
            for j in range(i + 1, count):
                squares[i, j] += sums[span, i, j]
                squares[j, i] = squares[i, j]
    return squares
