from typing import Annotated

from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.attacks.directions import DIRECTIONS, Direction
from fedpoison.clients.tools import pushing
from fedpoison.clients.view import Knowledge, View
from fedpoison.gradients.angles import direction as unit
from fedpoison.settings import Positive, Word

_BLIND_SCALE = 4.0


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
        if self.blind or self.scale:
            return mean + (self.scale or _BLIND_SCALE) * pushing.radius(rows) * way
        push = pushing.pushed(view, way, None)
        view.diagnostics.update(push.diagnostics)
        return push.rows
