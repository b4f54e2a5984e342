"""Order statistics of few rows: a sorting network, applied to many coordinates at once.

Each of its wires carries four sorted values. A comparator merges two wires in registers, which
takes half the stores of comparing values two at a time.
"""

from functools import cache

import numpy as np

from fedpoison.gradients.kernels import merging, passes, simd
from fedpoison.gradients.kernels.compiling import aligned, helper, parallel, scratch
from fedpoison.gradients.kernels.merging import Four
from fedpoison.gradients.kernels.simd import LANES, SLICE

_TASK = 128 * LANES
_WIRE = 4 * LANES
_RUN = 8  # vectors of one row that are fetched together


def comparators(wires: int) -> list[tuple[int, int]]:
    """Batcher's merge exchange, as (lower, upper) pairs. Knuth's Algorithm 5.2.2M."""
    pairs: list[tuple[int, int]] = []
    bit = top = 1 << (wires - 1).bit_length() >> 1
    while bit:
        gap, side, span = bit, 0, top
        while gap:
            pairs += [(wire, wire + gap) for wire in range(wires - gap) if wire & bit == side]
            gap, side, span = span - bit, bit, span // 2
        bit //= 2
    return pairs


@cache
def plan(count: int, trim: int) -> np.ndarray:
    """The comparators that decide which of `count` values are trimmed."""
    wires = -(-count // 4)
    # Fours with one fate may swap values freely. A wire's fate is its own once that is not so.
    ranks = np.arange(4 * wires).reshape(wires, 4)
    sides = (ranks >= trim).astype(int) + (ranks >= count - trim)
    fates = [side[0] if side[0] == side[3] else 3 + wire for wire, side in enumerate(sides)]
    needed = []
    for lower, upper in reversed(comparators(wires)):
        if fates[lower] != fates[upper]:
            needed.append((lower, upper))
            fates[lower], fates[upper] = 3 + lower, 3 + upper
    return np.array(needed[::-1], dtype=np.int64).reshape(-1, 2)


def trimmed_mean(
    rows: np.ndarray, extras: np.ndarray, sources: np.ndarray, trim: int
) -> np.ndarray:
    """By coordinate, over `rows` and `extras[sources]`."""
    count, width = len(rows) + len(sources), rows.shape[1]
    tasks, means = -(-width // _TASK), np.empty(width + LANES)
    wires = scratch(tasks, -(-count // 4) * _WIRE, rows.dtype)
    _trimmed_means(tasks, rows, extras, sources, plan(count, trim), trim, wires, means)
    return means[:width]


@parallel
@helper
def _trimmed_means(
    task: int,
    worker: int,
    rows: np.ndarray,
    extras: np.ndarray,
    sources: np.ndarray,
    pairs: np.ndarray,
    trim: int,
    wires: np.ndarray,
    means: np.ndarray,
) -> None:
    values = aligned(wires, worker)
    for start in range(task * _TASK, min((task + 1) * _TASK, rows.shape[1]), LANES):
        _gather(rows, extras, sources, start, values)
        _sort(values, pairs, rows, start // LANES)
        _average(values, trim, len(rows) + len(sources) - trim, means, start)


@helper
def _gather(
    rows: np.ndarray, extras: np.ndarray, sources: np.ndarray, start: int, values: np.ndarray
) -> None:
    size = min(LANES, rows.shape[1] - start)
    for i in range(len(rows)):
        passes.copy_vector(rows, i, start, size, values, i)
    for i in range(len(sources)):
        passes.copy_vector(extras, sources[i], start, size, values, len(rows) + i)
    for i in range((len(rows) + len(sources)) * LANES, len(values), LANES):
        simd.store(values, i, simd.splat(values.dtype.type(np.inf)))


@helper
def _sort(values: np.ndarray, pairs: np.ndarray, rows: np.ndarray, block: int) -> None:
    """Memory would stand idle meanwhile, so the steps take turns to fetch the next run."""
    wires = len(values) // _WIRE
    turn, ahead = block % _RUN * len(rows), (block // _RUN + 1) * _RUN
    last = turn + len(rows)
    for wire in range(wires):
        turn = _fetch(rows, ahead, turn, last)
        for lane in range(0, LANES, SLICE):
            at = wire * _WIRE + lane
            _store(values, at, merging.sort(_load(values, at)))
    for pair in range(len(pairs)):
        turn = _fetch(rows, ahead, turn, last)
        lower, upper = pairs[pair, 0] * _WIRE, pairs[pair, 1] * _WIRE
        for lane in range(0, LANES, SLICE):
            least, most = merging.merge(_load(values, lower + lane), _load(values, upper + lane))
            _store(values, lower + lane, least)
            _store(values, upper + lane, most)
    while turn < last:
        turn = _fetch(rows, ahead, turn, last)


@helper(forceinline=True)
def _fetch(rows: np.ndarray, ahead: int, turn: int, last: int) -> int:
    if turn < last:
        passes.fetch_vector(rows, turn // _RUN * rows.shape[1] + (ahead + turn % _RUN) * LANES)
    return turn + 1


@helper
def _average(values: np.ndarray, first: int, stop: int, means: np.ndarray, start: int) -> None:
    totals = simd.splat(0.0)
    for i in range(first, stop):
        totals = simd.add(totals, simd.widen(simd.load(values, i * LANES)))
    simd.store(means, start, simd.divide(totals, simd.splat(float(stop - first))))


@helper(inline="always")
def _load(values: np.ndarray, at: int) -> Four:
    a, b = simd.load_slice(values, at), simd.load_slice(values, at + LANES)
    return a, b, simd.load_slice(values, at + 2 * LANES), simd.load_slice(values, at + 3 * LANES)


@helper(inline="always")
def _store(values: np.ndarray, at: int, vectors: Four) -> None:
    for i in range(4):
        simd.store(values, at + i * LANES, vectors[i])
