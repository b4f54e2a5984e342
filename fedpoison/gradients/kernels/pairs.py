"""Work on every pair of rows, in float64, on a tile of coordinates that stays in the cache."""

import numpy as np

from fedpoison.gradients.kernels import passes, simd
from fedpoison.gradients.kernels.compiling import aligned, helper, parallel, scratch
from fedpoison.gradients.kernels.simd import LANES, SLICE

TILE = 8 * LANES
_TASKS = 16
_FEW_ROWS = 128  # more rows than this are shared out by row, and not by coordinate


def squared_distances(rows: np.ndarray) -> np.ndarray:
    """Between each two rows, from their differences."""
    count, tiles = len(rows), -(-rows.shape[1] // TILE)
    spans, bands = (min(_TASKS, tiles), 1) if count <= _FEW_ROWS else (1, _TASKS)
    even = count + count % 2
    sums, room = np.zeros((spans, even, even)), scratch(spans * bands, even * TILE, float)
    room.fill(0)
    _add_squares(spans * bands, rows, bands, room, sums)
    with np.errstate(all="ignore"):
        upper = np.triu(sums.sum(0)[:count, :count], 1)
    return upper + upper.T


@parallel
@helper(error_model="numpy")
def _add_squares(
    task: int, worker: int, rows: np.ndarray, bands: int, room: np.ndarray, sums: np.ndarray
) -> None:
    (spans, even, _), tiles = sums.shape, -(-rows.shape[1] // TILE)
    span, band, tile = task // bands, task % bands, aligned(room, worker)
    for index in range(span * tiles // spans, (span + 1) * tiles // spans):
        fill(tile, rows, index * TILE, np.int64(0))
        for i in range(2 * band, even, 2 * bands):
            for j in range(i, even, 2):
                _add_four_pairs(tile, i, j, sums[span])


def mixed(weights: np.ndarray, rows: np.ndarray, extras: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`weights` @ `rows` over `extras`. Rows of `weights` past those of `out` pad it to fours."""
    tiles = -(-out.shape[1] // TILE)
    room = (scratch(tiles, count * TILE, float) for count in (weights.shape[1], 4))
    _mix_tile(tiles, weights, rows, extras, *room, out)
    return out


@parallel
@helper
def _mix_tile(
    index: int,
    worker: int,
    weights: np.ndarray,
    rows: np.ndarray,
    extras: np.ndarray,
    tiles: np.ndarray,
    fours: np.ndarray,
    out: np.ndarray,
) -> None:
    tile, sums = aligned(tiles, worker), aligned(fours, worker)
    fill(tile, rows, index * TILE, np.int64(0))
    fill(tile, extras, index * TILE, len(rows))
    for first in range(0, len(out), 4):
        _mix_four(weights, first, tile, sums)
        for i in range(first, min(first + 4, len(out))):
            _drain(sums, i - first, out, i, index * TILE)


@helper
def fill(tile: np.ndarray, rows: np.ndarray, start: int, place: int) -> None:
    """Copy a strip of columns into a tile, with zeros past the rows' end."""
    width = rows.shape[1]
    for i in range(len(rows)):
        offset, target = i * width + start, (place + i) * TILE
        if start + TILE > width:
            for k in range(TILE):
                tile[target + k] = rows[i, start + k] if start + k < width else 0.0
            continue
        for k in range(0, TILE, LANES):
            passes.fetch_vector(rows, offset + TILE + k)
            simd.store(tile, target + k, simd.widen(simd.load(rows, offset + k)))


@helper
def _drain(sums: np.ndarray, place: int, out: np.ndarray, row: int, start: int) -> None:
    width = out.shape[1]
    if start + TILE > width:
        for k in range(width - start):
            out[row, start + k] = sums[place * TILE + k]
        return
    for k in range(0, TILE, LANES):
        simd.store(out, row * width + start + k, simd.load(sums, place * TILE + k))


@helper(inline="always")
def _add_square(total: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    gap = simd.subtract(first, second)
    return simd.multiply_add(gap, gap, total)


@helper
def _add_four_pairs(tile: np.ndarray, i: int, j: int, sums: np.ndarray) -> None:
    ac = ad = bc = bd = simd.splat_slice(0.0)
    for k in range(0, TILE, SLICE):
        a, b = simd.load_slice(tile, i * TILE + k), simd.load_slice(tile, (i + 1) * TILE + k)
        c, d = simd.load_slice(tile, j * TILE + k), simd.load_slice(tile, (j + 1) * TILE + k)
        ac, bc = _add_square(ac, a, c), _add_square(bc, b, c)
        ad, bd = _add_square(ad, a, d), _add_square(bd, b, d)
    sums[i, j] += simd.total(ac)
    sums[i, j + 1] += simd.total(ad)
    sums[i + 1, j] += simd.total(bc)
    sums[i + 1, j + 1] += simd.total(bd)


@helper
def _mix_four(weights: np.ndarray, first: int, tile: np.ndarray, sums: np.ndarray) -> None:
    """Most rows have no weight in any of four buckets, and are skipped."""
    for k in range(0, TILE, SLICE):
        a = b = c = d = simd.splat_slice(0.0)
        for j in range(weights.shape[1]):
            p, q = weights[first, j], weights[first + 1, j]
            r, s = weights[first + 2, j], weights[first + 3, j]
            if p or q or r or s:
                row = simd.load_slice(tile, j * TILE + k)
                a = simd.multiply_add(row, simd.splat_slice(p), a)
                b = simd.multiply_add(row, simd.splat_slice(q), b)
                c = simd.multiply_add(row, simd.splat_slice(r), c)
                d = simd.multiply_add(row, simd.splat_slice(s), d)
        simd.store(sums, k, a)
        simd.store(sums, TILE + k, b)
        simd.store(sums, 2 * TILE + k, c)
        simd.store(sums, 3 * TILE + k, d)
