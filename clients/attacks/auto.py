from typing import Literal

from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.attacks.persistent import Persistent
from fedpoison.clients.attacks.planned import Planned
from fedpoison.clients.attacks.poisonedfl import PoisonedFL
from fedpoison.clients.view import View
from fedpoison.errors import ConfigError

# A released version never changes, so that tables which name it can be set side by side.
_VERSIONS: dict[int, tuple[Attack, ...]] = {
    1: (
        Persistent(direction="unbalance"),
        Persistent(direction="shrink"),
        Persistent(direction="signs"),
        Persistent(direction="mean"),
        Persistent(direction="unbalance", blind=True),
        PoisonedFL(),
    ),
    2: (
        Planned(),
        Persistent(direction="unbalance"),
        Persistent(direction="signs"),
        Persistent(direction="mean"),
        Planned(blind=True),
        Persistent(direction="unbalance", blind=True),
    ),
}


class Auto(Attack):
    """For `compare`: a fixed suite of attacks that need no tuning, of which the worst counts."""

    name = "auto"
    version: Literal[1, 2] = 2

    @property
    def members(self) -> tuple[Attack, ...]:
        return _VERSIONS[self.version]

    def check(self, *setting: object) -> None:
        raise self._refusal()

    def gradients(self, view: View) -> Tensor:
        raise self._refusal()

    def _refusal(self) -> ConfigError:
        return ConfigError(
            f"auto stands for {len(self.members)} attacks, each with a run of its own: give it to "
            "`compare`, or run one of them, such as 'planned'"
        )
