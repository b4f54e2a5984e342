"""How many poisons can make a coordinate-wise median or trimmed mean zero.

Each coordinate has a count of its own, and more poisons never hurt, so the greatest is the answer.
"""

import math

import torch
from torch import Tensor

from fedpoison.errors import ConfigError
from fedpoison.gradients.order import sorted_columns
from fedpoison.strategies.forcing import Chunks

_HELD = 1 << 24  # values that are sorted at once


def against_median(chunks: Chunks) -> float:
    """Poisons at zero do it once neither sign has half of all rows.

    One fewer does if one sign has exactly half, and a poison can mirror its least value from the
    middle of the rows: the median is then the midpoint of those two.
    """
    count, signs, nearest = 0, None, None
    for rows in chunks():
        sides = torch.cat([_by_side(span.double()) for span in rows.spans()], dim=-1)
        count, signs = count + len(rows), sides[0] if signs is None else signs + sides[0]
        nearest = sides[1] if nearest is None else nearest.minimum(sides[1])
    assert signs is not None
    assert nearest is not None
    half = 2 * signs - count  # the poisons beside which a sign has exactly half
    other = nearest.flip(0).where(signs.sum(0) == count, 0)  # or an honest zero, which is nearer
    mirrored = torch.where(half > 0, other >= nearest, other == nearest)
    return max(0.0, float((half + 1 - mirrored.double()).max()))


def _by_side(values: Tensor) -> Tensor:
    """(2, 2, k): the counts of positive and of negative values, and then their least magnitudes."""
    sides = values > 0, values < 0
    counts = [side.sum(0).double() for side in sides]
    nearest = [values.where(side, torch.inf).abs_().amin(0) for side in sides]
    return torch.stack([*counts, *nearest]).unflatten(0, (2, 2))


def against_trimming(chunks: Chunks, f: int | None) -> float:
    """With f = P, the mean can be anywhere from that of the H − P least to that of the greatest.

    A first pass bounds each coordinate's count. Later ones sort those that could still be the most.
    """
    count, totals = 0, torch.zeros(())
    for rows in chunks():
        own = torch.cat([_counts_and_sums(span.double()) for span in rows.spans()], dim=-1)
        count, totals = count + len(rows), own + totals.to(own)
    signs, sums = totals
    if f is not None and count <= 2 * f:
        raise ConfigError(f"cwtm needs 2f < n, but f = {f} and there are {count} honest rows")
    if f is None and (signs == count).any():
        return math.inf
    # Of a values on one side, the k largest have at least k/a of their sum.
    surplus = (1 - sums.flip(0) / sums).nan_to_num_(0, 0, 0).clamp_(min=0)
    bounds = ((signs * surplus).floor() + 2).minimum(signs).amax(0)
    order = bounds.argsort(descending=True)
    if f is not None:
        bounds = (f + 1.0) * (signs.amax(0) > f)
    needed = 0.0
    while len(order := order[bounds[order] > needed]):
        some, order = order.tensor_split([max(1, _HELD // count)])
        values = torch.cat([rows.coordinates(some).double() for rows in chunks()])
        if len(values) != count:
            raise ConfigError(
                f"cwtm takes several passes, but one gave {count:,} rows and another "
                f"{len(values):,}: give a list of chunks, or whatever can be read again"
            )
        ordered = sorted_columns(values)
        needed = max(needed, _to_lower(ordered, f), _to_lower(-ordered.flip(1), f))
    return needed


def _counts_and_sums(values: Tensor) -> Tensor:
    """(2, 2, k): of the positive values and of the negative ones' magnitudes."""
    counts = [(values > 0).sum(0).double(), (values < 0).sum(0).double()]
    sums = [values.clamp(min=0).sum(0), -values.clamp(max=0).sum(0)]
    return torch.stack([*counts, *sums]).unflatten(0, (2, 2))


def _to_lower(ordered: Tensor, f: int | None) -> float:
    """The poisons that bring each row's trimmed mean down to zero, from far below."""
    if f is None:  # each takes the place of the greatest value that is left
        return float((ordered.cumsum(1) > 0).sum(1).max())
    # Each lets one more of the f least in. With f + 1, a poison is kept, at any size.
    kept = ordered[:, f : ordered.shape[1] - f].sum(1, keepdim=True)
    sums = torch.cat([kept, ordered[:, :f].flip(1)], dim=1).cumsum(1)
    return float((sums > 0).cumprod(1).sum(1).max())
