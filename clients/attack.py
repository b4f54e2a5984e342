"""The interface of an attack."""

from typing import ClassVar

from torch import Tensor

from fedpoison.clients.view import Knowledge, View
from fedpoison.data import Data, Samples
from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients
from fedpoison.models import Model
from fedpoison.models.parameters import Parameters, with_true_model
from fedpoison.settings import Component
from fedpoison.strategies import Rule


class Attack(Component):
    """Subclass it, declare `knows` and any parameters, and write one or more of three methods.

    `data` poisons what the attackers train on, `local_gradients` bends that training, and
    `gradients` decides what they send.
    """

    kind = "attack"
    group = "attacks"
    read_only_hint = "declare a parameter like `scale: float = 2.0`, and keep state in `view.state`"
    knows: ClassVar[Knowledge] = Knowledge.NOTHING

    def data(self, view: View, samples: Samples) -> Samples:
        """As many poisoned data, from a copy of those that the attackers are about to use."""
        return samples

    def local_gradients(self, view: View, parameters: Tensor, gradients: Tensor) -> Tensor:
        """What to follow in a local step, from each attacker's row of parameters and gradient."""
        return gradients

    def gradients(self, view: View) -> Tensor | Gradients:
        """(d,), which every attacker sends, or (poisons, d)."""
        return view.own

    def check(self, data: Data, model: Model, rule: Rule) -> None:
        """Raise a ConfigError if the attack cannot be made in this setting."""

    def success_set(self, test: Samples, data: Data) -> Samples | None:
        """Data on which the model's accuracy is reported as `attack_success`."""
        return None

    @property
    def data_only(self) -> bool:
        """Whether poisoned data are all that it needs, so that no gradient must be inverted."""
        return not (self.defines("gradients") or self.defines("local_gradients"))

    @property
    def uses_data(self) -> bool:
        return self.data_only or self.defines("data") or self.defines("local_gradients")

    def defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Attack, method)


class TargetedAttack(Attack):
    """An attack that wants a certain model. It reads `view.target`, and runs report its distance.

    The default is the opposite of the true model where there is one, else the untrained model.
    """

    target: Parameters | None = None

    def aim(self, data: Data, model: Model) -> Parameters:
        return self.target or ("opposite" if with_true_model(data, model) else "untrained")


def check_declaration(attack: Attack, data: Data, model: Model) -> None:
    name = f"attack {attack.title!r}"
    trains = attack.defines("data") or attack.defines("local_gradients")
    if not (trains or attack.defines("gradients")):
        raise ConfigError(f"{name} must define `gradients`, `data` or `local_gradients`")
    if not isinstance(attack.knows, Knowledge):
        raise ConfigError(f"{name}: `knows` must be Knowledge flags, joined with |")
    if trains and Knowledge.OWN_DATA not in attack.knows:
        raise ConfigError(f"{name} trains on its own data, so needs `knows = Knowledge.OWN_DATA`")
    if Knowledge.TRUE_MODEL in attack.knows and with_true_model(data, model) is None:
        raise ConfigError(
            f"{name} needs the true model, which only a linear model of synthetic data has, "
            f"not {model.title!r} on {data.title!r}"
        )
