from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import cache
from typing import Annotated

from pydantic import BeforeValidator

from fedpoison.clients.attack import Attack
from fedpoison.clients.attacks.mpaf import MPAF
from fedpoison.clients.tools import checks
from fedpoison.clients.view import Knowledge, View
from fedpoison.data import Data
from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients, linalg
from fedpoison.models import Model
from fedpoison.settings.plugins import blamed
from fedpoison.strategies import Rule

_GRID, _REFINEMENTS = range(-4, 7), (1 / 2, 1 / 4, 1 / 8)


class Optimal(Attack):
    """Any attack with a `scale`, at the one that moves the aggregate farthest: `optimal+alie`.

    Each round it probes the rule at 1/16 to 64 times the attack's own scale, and then around the
    best of those: 17 probes, and as many again for the other sign if the attack allows it. The
    distance is from the honest mean.
    """

    name = "optimal"
    same_each_round = True
    wraps = "attack"
    attack: Annotated[Attack, BeforeValidator(Attack.resolve)]

    @property
    def knows(self) -> Knowledge:  # type: ignore[override]
        return self.attack.knows | Knowledge.HONEST_GRADIENTS | Knowledge.DEFENCE

    def check(self, data: Data, model: Model, rule: Rule) -> None:
        if "scale" not in type(self.attack).model_fields or Knowledge.OWN_DATA in self.attack.knows:
            raise ConfigError(
                f"optimal needs an attack that has a `scale` and no data, not {self.attack.title!r}"
            )
        if isinstance(self.attack, MPAF):
            raise ConfigError(
                f"optimal moves the aggregate anywhere, but {self.attack.title!r} has a target"
            )
        self.attack.check(data, model, rule)

    @property
    def scales(self) -> list[float]:
        """The attack's own, and its opposite if the attack takes that."""
        usual = dict(self.attack)["scale"] or 1.0
        try:
            self.attack.replace(scale=-usual)
        except ConfigError:
            return [usual]
        return [usual, -usual]

    def gradients(self, view: View) -> Gradients:
        mean = view.honest.mean()

        @cache
        def harm(scale: float) -> float:
            trial = replace(view, state=deepcopy(view.state), diagnostics={})
            return float(linalg.norm(view.probe(self._at(scale, trial)) - mean))

        best = max((searched(usual, harm) for usual in self.scales), key=harm)
        view.diagnostics["scale"] = best
        return self._at(best, view)

    def _at(self, scale: float, view: View) -> Gradients:
        with blamed(self.attack, f"in round {view.round}"):
            sent = self.attack.replace(scale=scale).gradients(view)
            return checks.rows(sent, view.poisons, view.parameters)


def searched(usual: float, harm: Callable[[float], float]) -> float:
    """The scale with the most harm, from 1/16 to 64 times the usual one."""

    def harm_at(power: float) -> float:
        return harm(usual * 2.0**power)

    best: float = max(_GRID, key=harm_at)
    for step in _REFINEMENTS:
        best = max((best, best - step, best + step), key=harm_at)
    return usual * 2.0**best
