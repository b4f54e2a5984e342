"""Order statistics on a GPU, in Triton: the two cuts are found a bit at a time, by counting.

A float's bits, with the negative ones flipped, are an integer key in the same order. A program
takes a few coordinates. Their values stay in registers if they fit, and are else read again for
each bit.
"""

# mypy: disable-error-code="no-untyped-def"
# Triton reads a parameter's annotation as its own type, so only constants have one.

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fedpoison.support.backends import Cuda, backend

_TILE = 8192  # values that one program holds


def trimmed_mean(residuals: Tensor | None, columns: Tensor, extras: Tensor, trim: int) -> Tensor:
    """By coordinate, over the products of (n, c) `residuals` and (k, n) `columns`, and `extras`."""
    if isinstance(card := backend(columns), Cuda) and card.capability < (8, 0):
        raise RuntimeError("it needs a card of compute capability 8.0 or more")
    (width, height), (more, dim) = columns.shape, extras.shape
    means = columns.new_empty(dim, dtype=torch.float64)
    shape = constants(height + more, columns.itemsize, residuals is not None)
    factors = columns if residuals is None else residuals.T.contiguous()
    with torch.cuda.device_of(columns):
        select[(triton.cdiv(dim, shape["COLUMNS"]),)](
            *(factors, columns, extras, means, *columns.stride(), height, more, width, dim, trim),
            **shape,
            num_warps=8,
        )
    return means


def constants(count: int, itemsize: int, factored: bool) -> dict[str, Any]:
    """The kernel's sizes, for so many rows."""
    rows = min(max(16, triton.next_power_of_2(count)), _TILE * 4 // itemsize)
    return {
        "FACTORED": factored,
        "BITS": 8 * itemsize,
        "ROWS": rows,
        "COLUMNS": max(1, _TILE // 2 // rows),
        "RESIDENT": count <= rows,
    }


@triton.jit(do_not_specialize=["height", "more", "width", "dim", "trim"])
def select(
    residuals, columns, extras, means, column_stride, row_stride, height, more, width, dim, trim,
    FACTORED: tl.constexpr, BITS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    RESIDENT: tl.constexpr,
):  # fmt: skip
    place = tl.program_id(0).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)
    column = tl.minimum(place, dim - 1)[:, None]
    starts = (
        residuals + column // width * height,
        columns + column % width * column_stride,
        extras + column,
    )
    sizes = (row_stride, height, more, dim)
    count = height + more
    stop = count - trim
    keys = _keys(starts, sizes, 0, FACTORED, BITS, ROWS)

    # The key at a rank is the greatest that has at most `rank` keys under it. The first step
    # overflows from the least integer to 0.
    step = tl.full([COLUMNS], -(2 ** (BITS - 1)), keys.dtype)
    low, high = step, step
    for _ in range(BITS):
        under_low = _under(keys, low + step)
        under_high = _under(keys, high + step)
        if not RESIDENT:
            for first in range(ROWS, count, ROWS):
                later = _keys(starts, sizes, first, FACTORED, BITS, ROWS)
                under_low += _under(later, low + step)
                under_high += _under(later, high + step)
        low = tl.where(under_low <= trim, low + step, low)
        high = tl.where(under_high < stop, high + step, high)
        step = tl.abs(step >> 1)

    # Only what is kept is summed, with as many copies of the two cuts as their ranks allow.
    total = _sum_between(keys, low, high, BITS)
    through_low = _under(keys, low + 1)
    below_high = _under(keys, high)
    if not RESIDENT:
        for first in range(ROWS, count, ROWS):
            later = _keys(starts, sizes, first, FACTORED, BITS, ROWS)
            total += _sum_between(later, low, high, BITS)
            through_low += _under(later, low + 1)
            below_high += _under(later, high)
    least, most = _value(low, BITS), _value(high, BITS)
    total += least * (through_low - trim).to(tl.float64) + most * (stop - below_high).to(tl.float64)
    mean = tl.where(low == high, least, total / (stop - trim).to(tl.float64))
    tl.store(means + place, mean, mask=place < dim)


@triton.jit
def _keys(starts, sizes, first, FACTORED: tl.constexpr, BITS: tl.constexpr, ROWS: tl.constexpr):
    """(COLUMNS, ROWS) keys from row `first` on. Past the last row they are the greatest integer."""
    residuals, columns, extras = starts
    row_stride, height, more, dim = sizes
    row = (first + tl.arange(0, ROWS)).to(tl.int64)[None, :]
    main, present = row < height, row < height + more
    values = tl.load(columns + row * row_stride, mask=main, other=0)
    if FACTORED:
        values *= tl.load(residuals + row, mask=main, other=0)
    added = tl.load(extras + (row - height) * dim, mask=present & (row >= height), other=0)
    bits = tl.where(main, values, added).to(tl.int32 if BITS == 32 else tl.int64, bitcast=True)
    return tl.where(present, _flipped(bits, BITS), 2 ** (BITS - 1) - 1)


@triton.jit
def _flipped(bits, BITS: tl.constexpr):
    return tl.where(bits < 0, bits ^ (2 ** (BITS - 1) - 1), bits)


@triton.jit
def _value(keys, BITS: tl.constexpr):
    real = _flipped(keys, BITS).to(tl.float32 if BITS == 32 else tl.float64, bitcast=True)
    return real.to(tl.float64)


@triton.jit
def _under(keys, cut):
    return tl.sum((keys < cut[:, None]).to(tl.int32), axis=1)


@triton.jit
def _sum_between(keys, low, high, BITS: tl.constexpr):
    inside = (keys > low[:, None]) & (keys < high[:, None])
    return tl.sum(tl.where(inside, _value(keys, BITS), 0), axis=1)
