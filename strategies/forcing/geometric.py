"""Forcing the geometric median (Hoang, 2024, Lemma 2 and Proposition 5)."""

from collections.abc import Callable

import torch
from torch import Tensor

from fedpoison.gradients import Gradients, Repeated, Stacked
from fedpoison.gradients.magnitudes import balanced
from fedpoison.strategies.forcing import Chunks, Floor, Forced, Threshold

_QUARTERINGS, _BISECTIONS = 8, 5


def unit_sum(rows: Gradients, point: Tensor, distances: Tensor) -> tuple[Tensor, int]:
    """The sum of the unit vectors from a point to the rows, and how many rows lie on it."""
    at_rest = distances == 0
    weights = torch.where(at_rest, 0, 1 / distances)
    return rows.weighted_sum(weights) - point * weights.sum(), int(at_rest.sum())


def force(
    honest: Gradients,
    poisons: float,
    wanted: Tensor,
    floor: Floor | None,
    median: Callable[[Gradients], Tensor],
) -> Forced:
    """All send one point, which is the median if they outweigh the honest unit vectors.

    They choose the farthest such point on the way from 0 to `wanted`, since a median that is left
    to settle can stick at a short honest row. If there is none, they pull toward `wanted`.
    """
    if floor is not None and floor.shortfall(wanted):
        wanted = wanted * (floor.least / (floor.parameters @ wanted))

    def is_median(share: float) -> bool:
        point = share * wanted
        pull, at_rest = unit_sum(honest, point, honest.distances(point))
        return bool(pull.norm() - at_rest <= poisons)

    if share := _largest(is_median):
        return Forced(share * wanted, share * wanted)
    sent = Repeated(wanted.to(honest.dtype), round(poisons))
    return Forced(wanted, median(Stacked([honest, sent])).double())


def threshold(chunks: Chunks) -> Threshold:
    """A zero row may pull either way, so an honest one does the work of a poison."""
    total, at_rest = torch.zeros(()), 0
    for gradients in chunks():
        rows, _, norms = balanced(gradients)
        pull, resting = unit_sum(rows, norms.new_zeros(()), norms)
        total, at_rest = pull + total.to(pull), at_rest + resting
    needed = max(0.0, float(total.norm()) - at_rest)
    return Threshold(needed, needed)  # the poisons are zeros, which keep to any floor


def _largest(feasible: Callable[[float], bool]) -> float:
    """The largest feasible share in (0, 1], by quartering and bisection. 0 if none is found."""
    low = next((4.0**-i for i in range(_QUARTERINGS) if feasible(4.0**-i)), 0.0)
    high = 4 * low
    for _ in range(_BISECTIONS if 0 < low < 1 else 0):
        middle = (low + high) / 2
        low, high = (middle, high) if feasible(middle) else (low, middle)
    return low
