"""Matrix products in float64 that skip the zeros of their left factor.

Half of what passes a ReLU is zero, and so is half of many images. A strip of the right factor stays
in the fastest cache, and each other entry on the left adds a multiple of one of its rows.
"""

from typing import NamedTuple

import numpy as np

from fedpoison.gradients.kernels import passes, simd
from fedpoison.gradients.kernels.compiling import aligned, helper, parallel, scratch
from fedpoison.gradients.kernels.simd import LANES

PLAIN, TRANSPOSED, SYMMETRIC = range(3)
_DEPTH = 96  # rows of a strip, 24 kB


class Listed(NamedTuple):
    """An (m, p) matrix's entries that are not zero: for each `_DEPTH` columns, row after row."""

    ends: np.ndarray
    places: np.ndarray  # in the strip
    values: np.ndarray


def listed(matrix: np.ndarray, transposed: bool) -> Listed:
    """The entries that are not zero, tile by tile."""
    height, width = matrix.shape[::-1] if transposed else matrix.shape
    tiles = -(-width // _DEPTH)
    room = tiles, height * _DEPTH
    entries = Listed(np.zeros((tiles, height + 1), np.uintp), np.empty(room, "u2"), np.empty(room))
    steps = (1, height) if transposed else (width, 1)
    _list(tiles, matrix.ravel(), width, *steps, *entries)
    return entries


def product(left: Listed, scales: np.ndarray, right: np.ndarray, shape: int) -> np.ndarray:
    """left @ diag(scales) @ right: PLAIN, TRANSPOSED, or SYMMETRIC, which takes half the work."""
    height, width = left.ends.shape[1] - 1, right.shape[1]
    strips = -(-width // LANES)
    result = np.empty((width, height) if shape == TRANSPOSED else (height, width))
    room = (scratch(strips, rows * LANES, float) for rows in (_DEPTH, height))
    _multiply(strips, *left, scales, right, shape, *room, result)
    return result


@parallel
@helper
def _list(
    tile: int,
    _: int,
    matrix: np.ndarray,
    width: int,
    down: int,
    across: int,
    ends: np.ndarray,
    places: np.ndarray,
    values: np.ndarray,
) -> None:
    depth, count = min(_DEPTH, width - tile * _DEPTH), np.uintp(0)
    own_places, own_values = places[tile], values[tile]
    for row in range(ends.shape[1] - 1):
        first = row * down + tile * _DEPTH * across
        for i in range(depth):  # with no branch, which would be taken at random
            value = matrix[np.uintp(first + i * across)]
            own_places[count], own_values[count] = i * LANES, value
            count += np.uintp(value != 0)
        ends[tile, row + 1] = count


@parallel
@helper
def _multiply(
    task: int,
    worker: int,
    ends: np.ndarray,
    places: np.ndarray,
    values: np.ndarray,
    scales: np.ndarray,
    right: np.ndarray,
    shape: int,
    strips: np.ndarray,
    sums: np.ndarray,
    result: np.ndarray,
) -> None:
    strip, totals = aligned(strips, worker), aligned(sums, worker)
    height, width = ends.shape[1] - 1, right.shape[1]
    # From both ends in turn, so that each worker gets as much of a triangle.
    start = LANES * ((width - 1) // LANES - task // 2 if task % 2 else task // 2)
    size, first = min(LANES, width - start), start if shape == SYMMETRIC else 0
    for tile in range(len(ends)):
        for i in range(min(_DEPTH, len(right) - tile * _DEPTH)):
            row = tile * _DEPTH + i
            passes.fetch_vector(right, (row + _DEPTH) * width + start)
            _scale(right, row, start, size, scales[row], strip, i * LANES)
        own_ends, own_places, own_values = ends[tile], places[tile], values[tile]
        for row in range(first, height):
            total = simd.load(totals, row * LANES) if tile else simd.splat(0.0)
            for entry in range(own_ends[row], own_ends[row + 1]):
                factor = simd.splat(own_values[entry])
                total = simd.multiply_add(simd.load(strip, own_places[entry]), factor, total)
            simd.store(totals, row * LANES, total)
    for row in range(height if shape == TRANSPOSED else first, height):
        if size == LANES:
            simd.store(result, row * width + start, simd.load(totals, row * LANES))
        else:
            for j in range(size):
                result[row, start + j] = totals[row * LANES + j]
    for top in range(height if shape == PLAIN else first, height, LANES):
        for j in range(size):
            line = result[start + j]
            for row in range(np.uintp(top), np.uintp(min(top + LANES, height))):
                line[row] = totals[row * np.uintp(LANES) + np.uintp(j)]


@helper(forceinline=True)
def _scale(
    matrix: np.ndarray, row: int, start: int, size: int, scale: float, strip: np.ndarray, at: int
) -> None:
    if size == LANES:
        entries = simd.widen(simd.load(matrix, row * matrix.shape[1] + start))
        simd.store(strip, at, simd.multiply(entries, simd.splat(scale)))
    else:
        for j in range(LANES):
            strip[at + j] = matrix[row, start + j] * scale if j < size else 0.0
