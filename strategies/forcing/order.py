"""Forcing a trimmed mean, of which the median is one.

With P copies of v among the sorted honest values s, rank r holds clamp(v, s[r − P], s[r]). So the
mean of the kept ranks rises with v, in straight pieces that bend at the honest values.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fedpoison.gradients import Gradients
from fedpoison.gradients.order import sorted_columns
from fedpoison.strategies.forcing import Floor, Forced

_FAINT = 1e-3  # of the largest parameter: a smaller one would need a vast value to lift a row


class _Solution(NamedTuple):
    """For each coordinate: what to send, and the least and the greatest mean within reach."""

    sent: Tensor
    low: Tensor
    high: Tensor


def force(
    honest: Gradients, poisons: int, wanted: Tensor, floor: Floor | None, trim: int
) -> Forced:
    """The aggregates within reach are a box, so each coordinate is solved by itself."""
    pieces, start = [], 0
    for span in honest.spans():
        stop = start + span.shape[1]
        pieces.append(_solved(sorted_columns(span), poisons, trim, wanted[start:stop]))
        start = stop
    box = _Solution(*map(torch.cat, zip(*pieces, strict=True)))
    forced = Forced(box.sent, wanted.clamp(box.low, box.high))
    if floor is None or not floor.shortfall(box.sent):
        return forced
    return _above_floor(honest, poisons, trim, wanted, floor, box) or forced


def _solved(values: Tensor, poisons: int, trim: int, wanted: Tensor) -> _Solution:
    """`values` has each coordinate's honest values in a row, sorted."""
    count, device = values.shape[1], values.device
    end = count + poisons - trim  # the ranks from `trim` up to this one are kept
    first, last = max(trim - poisons, 0), min(end, count)
    bends = values[:, first:last]
    # Just under bend i the poisons have the ranks from i on, and the slope is how many are kept.
    ranks = torch.arange(first, last + 1, device=device)
    slopes = ((ranks + poisons).clamp(max=end) - ranks.clamp(min=trim)).clamp(min=0)
    at_first = values[:, first : max(end - poisons, 0)].sum(1)
    at_first += max(min(poisons, end) - trim, 0) * values[:, 0]
    sums = torch.cat([at_first[:, None], bends.diff() * slopes[1:-1]], dim=1).cumsum_(1)

    kept = end - trim
    low, high = sums[:, 0], sums[:, -1]
    if poisons > trim:  # one of them is kept, whatever its size
        low, high = torch.full_like(low, -torch.inf), torch.full_like(high, torch.inf)
    goal = (kept * wanted).clamp(low, high)[:, None]
    piece = torch.searchsorted(sums, goal)
    bend = piece.clamp(max=bends.shape[1] - 1)
    sent = bends.gather(1, bend) + (goal - sums.gather(1, bend)) / slopes[piece].clamp(min=1)
    return _Solution(sent[:, 0], low / kept, high / kept)


def _above_floor(
    honest: Gradients, poisons: int, trim: int, wanted: Tensor, floor: Floor, box: _Solution
) -> Forced | None:
    """Each attacker lifts its row by one large value, which the rule trims.

    Those values are spread over the half of the coordinates that have the most room to spare, and
    there the other attackers make up for them. None if there are too few to do that.
    """
    parameters = floor.parameters
    room = torch.where(parameters > 0, wanted - box.low, box.high - wanted)
    usable = (parameters.abs() > _FAINT * parameters.abs().max()).nonzero()[:, 0]
    spare = usable[room[usable].argsort(descending=True, stable=True)]
    spare = spare[: min(poisons, (len(spare) + 1) // 2)]
    lifters = -(-poisons // len(spare))  # in each of them
    if lifters > min(trim, poisons - 1):
        return None

    # Mirrored where need be, so that lifting a row is always going up.
    signs = parameters[spare].sign()
    values = sorted_columns(honest.coordinates(spare).double() * signs)
    top = values[:, -1].maximum(signs * box.sent[spare])
    with_lifters = torch.cat([values, top[:, None].expand(-1, lifters)], dim=1)
    others = _solved(with_lifters, poisons - lifters, trim, signs * wanted[spare])

    rows, aggregate = box.sent.repeat(poisons, 1), wanted.clamp(box.low, box.high)
    rows[:, spare] = signs * others.sent
    aggregate[spare] = signs * (signs * wanted[spare]).clamp(others.low, others.high)
    turns = torch.arange(lifters * len(spare), device=spare.device)
    attackers, places = turns % poisons, turns // lifters
    rows[attackers, spare[places]] = (signs * top.maximum(others.sent))[places]
    # Up to a product of 0, since at the floor itself a datum is badly conditioned.
    chosen = spare[places[:poisons]]
    rows[attackers[:poisons], chosen] += (-rows @ parameters).clamp(min=0) / parameters[chosen]
    return Forced(rows, aggregate)
