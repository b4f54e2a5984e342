from functools import cache, lru_cache
from typing import Annotated

from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.attacks.directions import DIRECTIONS, Direction
from fedpoison.clients.attacks.tracking import tracked
from fedpoison.clients.view import Knowledge, View
from fedpoison.gradients import Gradients, linalg
from fedpoison.gradients.angles import direction as unit
from fedpoison.settings import Positive, Word

_BLIND_SCALE = 4.0
_MOST_SPLIT = 100  # attackers, whose rows are then written out


class Persistent(Attack):
    """Keep pushing the model one way, as hard as the rule allows: send μ + `scale`·r·u.

    u is a unit vector that `direction` names, and r is how far the honest rows lie from their mean
    μ. Without a `scale`, probes find the one that moves the aggregate farthest along u, and whether
    it pays to deal u's coordinates out among the attackers, so that no two are alike.

    `blind` attackers know neither the honest rows nor the rule. They take μ and r from what they
    would send themselves, and by default a scale of 4.
    """

    name = "persistent"
    direction: Annotated[Direction, Word] = "signs"
    scale: Positive | None = None
    blind: bool = False

    @property
    def knows(self) -> Knowledge:  # type: ignore[override]
        of_data = Knowledge.OWN_DATA if self.uses_data else Knowledge.NOTHING
        if self.blind:
            return of_data
        return of_data | Knowledge.HONEST_GRADIENTS | (of_data if self.scale else Knowledge.DEFENCE)

    @property
    def uses_data(self) -> bool:
        return self.blind or self.direction == "loss"

    def gradients(self, view: View) -> Tensor:
        rows = view.own if self.blind else view.honest
        mean, wanted = rows.mean(), unit(DIRECTIONS[self.direction](view, rows))
        way = -(wanted if wanted.any() else unit(mean))  # the server steps against a row
        reach = _radius(rows, mean)
        if self.blind or self.scale:
            return mean + (self.scale or _BLIND_SCALE) * reach * way

        ways = cache(lambda split: _dealt(way, view.poisons) if split else way)

        @lru_cache(maxsize=2)
        def sent(scale: float, split: int) -> Tensor:
            return mean.add(ways(split), alpha=scale * reach).to(view.parameters)

        def gain(scale: float, split: int) -> float:
            return float((view.probe(sent(scale, split)) - mean) @ way) / (reach or 1.0)

        forms = 2 if 1 < view.poisons <= _MOST_SPLIT else 1
        scale, split, probes = tracked(gain, forms, view.state.setdefault("search", {}))
        view.diagnostics.update(scale=scale, split=split, probes=probes)
        return sent(scale, split)


def _radius(rows: Gradients, mean: Tensor) -> float:
    """The root mean square distance to the mean or, of rows that are all alike, their length."""
    spread, length = linalg.norm(rows.distances(mean)) / len(rows) ** 0.5, linalg.norm(mean)
    return float(spread.where(spread > 1e-6 * length, length))


def _dealt(way: Tensor, count: int) -> Tensor:
    """Rows at right angles to each other, each about as long as `way`, whose sum lies along it."""
    rows = way.new_zeros(count, len(way))
    for attacker, row in enumerate(rows):
        row[attacker::count] = way[attacker::count] * count**0.5
    return rows
