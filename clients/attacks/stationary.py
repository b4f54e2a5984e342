from torch import Tensor

from fedpoison.clients.attack import Attack, TargetedAttack
from fedpoison.clients.tools.forcing import forced
from fedpoison.clients.view import Knowledge, View
from fedpoison.data import Data, Samples
from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients
from fedpoison.models import LinearRegression, Model
from fedpoison.models.parameters import Parameters
from fedpoison.strategies import Mean, Rule


class Stationary(TargetedAttack):
    """Make the target a point that training does not leave: by default, the untrained model.

    It sends the rows that make the aggregate zero there, or come nearest to that. `disguised`
    poisons, for linear regression under GeoMed or CwMed, are honest features that the target
    labels, and cannot cancel a ridge term. Hoang, 2024, Lemmas 2 and 3, and §3.1.
    """

    name = "stationary"
    same_each_round = True
    knows = Knowledge.OWN_DATA | Knowledge.HONEST_DATA | Knowledge.DEFENCE
    disguised: bool = False

    def aim(self, data: Data, model: Model) -> Parameters:
        return self.target or "untrained"

    def check(self, data: Data, model: Model, rule: Rule) -> None:
        if self.disguised and not (isinstance(model, LinearRegression) and rule._held_by_zeros):
            raise ConfigError(
                "disguised poisons need model 'linear', and strategy 'geomed' or 'cwmed'"
            )

    @property
    def data_only(self) -> bool:
        return self.disguised

    @property
    def uses_data(self) -> bool:
        return self.disguised

    def data(self, view: View, samples: Samples) -> Samples:
        assert view.target is not None
        features = samples.inputs[:, : len(view.target)].double()
        return Samples(samples.inputs, features @ view.target.to(features))

    def gradients(self, view: View) -> Tensor | Gradients:
        return view.own if self.disguised else holding_still(view, view.rule)


def holding_still(view: View, rule: Rule) -> Tensor:
    """What attackers send so that, at the target, the aggregate cancels the ridge term."""
    assert view.target is not None
    counts = f"{view.poisons} beside {view.participants}"
    if counts not in view.state:
        wanted = -view.ridge * view.target.double()
        honest = view.honest_at(view.target)
        view.state[counts] = forced(view, rule, honest, wanted, view.target).rows
    return view.state[counts]


def require_equal_weights(attack: Attack, rule: Rule) -> None:
    """Refuse the weighted mean."""
    if isinstance(rule, Mean) and rule.weighted:
        raise ConfigError(
            f"attack {attack.title!r} solves for rows of equal weight: use the plain mean"
        )
