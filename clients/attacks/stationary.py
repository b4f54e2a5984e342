from torch import Tensor

from fedpoison.clients.attack import Attack, TargetedAttack
from fedpoison.clients.view import Knowledge, View
from fedpoison.data import Data, Samples
from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients
from fedpoison.models import LinearRegression, Model
from fedpoison.models.parameters import Parameters
from fedpoison.strategies import ClipMean, GeoMed, Mean, Rule
from fedpoison.strategies.certificate import honest_sum


class Stationary(TargetedAttack):
    """Make the target a point that training does not leave: by default, the untrained model.

    Against GeoMed, send zero. Against ClipMean or the mean, cancel the honest sum at the target.
    `disguised` poisons, for GeoMed and linear regression, are honest features that the target
    labels, and cannot cancel a ridge term. Hoang, 2024, Lemmas 2 and 3, and §3.1.
    """

    name = "stationary"
    same_each_round = True
    knows = Knowledge.OWN_DATA | Knowledge.HONEST_DATA | Knowledge.DEFENCE
    disguised: bool = False

    def aim(self, data: Data, model: Model) -> Parameters:
        return self.target or "untrained"

    def check(self, data: Data, model: Model, rule: Rule) -> None:
        if not isinstance(rule, GeoMed | ClipMean | Mean):
            raise ConfigError(
                f"attack 'stationary' is for geomed, clipmean and mean, not {rule.label()!r}"
            )
        require_equal_weights(self, rule)
        if self.disguised and not (
            isinstance(model, LinearRegression) and isinstance(rule, GeoMed)
        ):
            raise ConfigError("disguised poisons need model 'linear' and strategy 'geomed'")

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
    """What every attacker sends so that, at the target, the aggregate cancels the ridge term."""
    assert view.target is not None
    wanted = -view.ridge * view.target.double()
    if isinstance(rule, GeoMed):
        return wanted
    if "pull" not in view.state:
        honest = view.honest_at(view.target)
        view.state["pull"] = honest_sum(honest, rule) / len(honest)
    total = view.participants * view.state["pull"]
    return ((view.participants + view.poisons) * wanted - total) / view.poisons


def require_equal_weights(attack: Attack, rule: Rule) -> None:
    """Refuse the weighted mean."""
    if isinstance(rule, Mean) and rule.weighted:
        raise ConfigError(
            f"attack {attack.title!r} solves for rows of equal weight: use the plain mean"
        )
