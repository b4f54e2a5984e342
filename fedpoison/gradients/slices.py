"""Float64 products from integer ones, for cards on which float64 is 32 or 64 times as slow.

Each row is cut into slices of 7 bits, under a power of two of its own. Products of slices are exact
in int32, and only their sum is rounded. Ozaki et al., 2012; Ootomo, Ozaki and Yokota, 2024.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from fedpoison.support.backends import backend

_BITS, _SLICES = 7, 9  # what is cut off is under 2⁻⁶¹ of a row's largest entry
_SPAN = 1 << 13  # columns at a time: 9 products of so many cannot overflow
_LEAST_ROWS = 256  # with fewer, the cutting costs more than it saves
_TILE = 32  # cuBLAS takes integer matrices only in such multiples


def pay(rows: Tensor, others: Tensor) -> bool:
    """Whether `products` is the faster way."""
    return min(*rows.shape, len(others)) >= _LEAST_ROWS and backend(rows).multiplies_in_slices


def products(rows: Tensor, others: Tensor) -> Tensor:
    """`rows @ others.T` in float64, as precise beside the two rows' norms as a float64 sum is."""
    total = rows.new_zeros(len(rows), len(others), dtype=torch.float64)
    span = min(_SPAN, max(_LEAST_ROWS, backend(rows).chunk_entries // (len(rows) + len(others))))
    for ours, theirs in zip(rows.split(span, 1), others.split(span, 1), strict=True):
        left, left_units = _cut(ours)
        right, right_units = (left, left_units) if others is rows else _cut(theirs)
        part = torch.zeros_like(total)
        for depth in reversed(range(_SLICES)):  # the smallest terms first
            sums = torch._int_mm(left[0], right[depth].T)
            for place in range(1, depth + 1):
                sums += torch._int_mm(left[place], right[depth - place].T)
            part.mul_(2.0**-_BITS).add_(sums[: len(rows), : len(others)])
        total.addcmul_(part.mul_(left_units[:, None]), right_units)
    return total


def _cut(rows: Tensor) -> tuple[list[Tensor], Tensor]:
    """Slices s and units u, with row = u·Σ s[k]·2^(−7k). A row that is not finite has u = NaN."""
    peaks = rows.abs().amax(1).double()
    # The power of two at or under each peak, from its bits. The first slice is then under 128.
    units = (peaks.view(torch.int64) & 0x7FF << 52).view(torch.float64).clamp(min=2.0**-1000) / 64
    rest = pad(rows / units[:, None], (0, -rows.shape[1] % _TILE, 0, -len(rows) % _TILE))
    slices = []
    for _ in range(_SLICES):
        slices.append(rest.to(torch.int8))
        rest.frac_().mul_(2**_BITS)
    return slices, units.where(peaks.isfinite(), torch.nan)
