"""The inner products of a few long rows, in float64, on tiles that stay in the cache.

Every pair is summed in the same order, so equal rows have equal products wherever they stand.
"""

from typing import Any

import numpy as np

from fedpoison.gradients.kernels import simd
from fedpoison.gradients.kernels.compiling import aligned, helper, parallel, scratch
from fedpoison.gradients.kernels.pairs import TILE, fill
from fedpoison.gradients.kernels.simd import CACHE_LINE, REGISTER

_TASKS = 16


def gram(rows: np.ndarray) -> np.ndarray:
    """rows @ rows.T"""
    count = len(rows)
    padded = count + 3  # the last block may reach into rows of zeros
    sums, room = np.zeros((_TASKS, padded, padded)), scratch(_TASKS, padded * TILE, float)
    room.fill(0)
    _add_products(_TASKS, rows, room, sums)
    with np.errstate(all="ignore"):
        lower = np.tril(sums.sum(0)[:count, :count])
    return lower + np.tril(lower, -1).T


@parallel
@helper(error_model="numpy")
def _add_products(
    task: int, worker: int, rows: np.ndarray, room: np.ndarray, sums: np.ndarray
) -> None:
    tile, tiles = aligned(room, worker), -(-rows.shape[1] // TILE)
    for index in range(task * tiles // _TASKS, (task + 1) * tiles // _TASKS):
        fill(tile, rows, index * TILE, np.int64(0))
        quarter = 0
        for j in range(0, len(rows), 4):
            for i in range(j, len(rows), 3):
                _add_block(tile, i, j, sums[task])
                _fetch(rows, min(quarter >> 2, len(rows) - 1), (index + 1) * TILE, quarter & 3)
                quarter += 1


@helper(forceinline=True)
def _fetch(rows: np.ndarray, row: int, start: int, quarter: int) -> None:
    """A quarter of one row of the next tile, so that memory works while the sums are taken."""
    offset = (row * rows.shape[1] + start + quarter * TILE // 4) * rows.itemsize
    for ahead in range(0, TILE // 4 * rows.itemsize, CACHE_LINE):
        simd.prefetch(np.int64(rows.ctypes.data) + offset + ahead)


@helper
def _add_block(tile: np.ndarray, i: int, j: int, sums: np.ndarray) -> None:
    """Three rows by four: their twelve sums and the operands just fill sixteen registers."""
    zero = simd.splat_register(0.0)
    a = b = c = d = (zero, zero, zero)
    for k in range(0, TILE, REGISTER):
        three = _entries(tile, i, k), _entries(tile, i + 1, k), _entries(tile, i + 2, k)
        a = _plus(a, three, _entries(tile, j, k))
        b = _plus(b, three, _entries(tile, j + 1, k))
        c = _plus(c, three, _entries(tile, j + 2, k))
        d = _plus(d, three, _entries(tile, j + 3, k))
    _add_column(sums, i, j, a)
    _add_column(sums, i, j + 1, b)
    _add_column(sums, i, j + 2, c)
    _add_column(sums, i, j + 3, d)


@helper(forceinline=True)
def _entries(tile: np.ndarray, row: int, start: int) -> Any:
    return simd.load_register(tile, row * TILE + start)


@helper(forceinline=True)
def _plus(totals: Any, three: Any, other: Any) -> Any:
    return (
        simd.multiply_add(three[0], other, totals[0]),
        simd.multiply_add(three[1], other, totals[1]),
        simd.multiply_add(three[2], other, totals[2]),
    )


@helper(forceinline=True)
def _add_column(sums: np.ndarray, i: int, j: int, totals: Any) -> None:
    top, column = np.uintp(i), np.uintp(j)  # unsigned: no check for i < 0
    sums[top, column] += simd.total(totals[0])
    sums[top + np.uintp(1), column] += simd.total(totals[1])
    sums[top + np.uintp(2), column] += simd.total(totals[2])
