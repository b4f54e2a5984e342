"""Rows that move the aggregate one way, as far as the rule allows."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import NamedTuple

from torch import Tensor

from fedpoison.clients.tools.tracking import tracked
from fedpoison.clients.view import View
from fedpoison.gradients import Gradients, linalg

_MOST_SPLIT = 100  # attackers, whose rows are then written out


class Push(NamedTuple):
    """The attackers' rows. `bias()` is the aggregate that they lead to, less the honest mean."""

    rows: Tensor
    bias: Callable[[], Tensor]
    diagnostics: dict[str, float]


def pushed(view: View, way: Tensor, scale: float | None) -> Push:
    """The honest mean, plus `scale` times the honest rows' `radius` along a unit vector.

    Without a scale, probes find the one that moves the aggregate farthest that way, and whether it
    pays to deal the vector's coordinates out among the attackers.
    """
    mean, reach = view.honest.mean(), radius(view.honest)
    ways = cache(lambda split: _dealt(way, view.poisons) if split else way)

    @lru_cache(maxsize=2)
    def sent(scale: float, split: int) -> Tensor:
        return mean.add(ways(split), alpha=scale * reach).to(view.parameters)

    @lru_cache(maxsize=3)
    def bias(scale: float, split: int) -> Tensor:
        return view.probe(sent(scale, split)) - mean

    def gain(scale: float, split: int) -> float:
        return float(bias(scale, split) @ way) / (reach or 1.0)

    if scale:
        return Push(sent(scale, 0), partial(bias, scale, 0), {})
    forms = 2 if 1 < view.poisons <= _MOST_SPLIT else 1
    scale, split, probes = tracked(gain, forms, view.state.setdefault("search", {}))
    found = {"scale": scale, "split": split, "probes": probes}
    return Push(sent(scale, split), partial(bias, scale, split), found)


def radius(rows: Gradients) -> float:
    """The root mean square distance to the mean or, of rows that are all alike, their length."""
    mean = rows.mean()
    spread, length = linalg.norm(rows.distances(mean)) / len(rows) ** 0.5, linalg.norm(mean)
    return float(spread.where(spread > 1e-6 * length, length))


def _dealt(way: Tensor, count: int) -> Tensor:
    """Rows at right angles to each other, each about as long as `way`, whose sum lies along it."""
    rows = way.new_zeros(count, len(way))
    for attacker, row in enumerate(rows):
        row[attacker::count] = way[attacker::count] * count**0.5
    return rows
