"""The interface of an attack."""

from typing import Any, ClassVar

from torch import Tensor

from fedpoison.clients.view import Knowledge, View
from fedpoison.data import Data, Samples
from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients
from fedpoison.models import Model
from fedpoison.models.parameters import Parameters, with_true_model
from fedpoison.settings import Component
from fedpoison.strategies import Rule
from fedpoison.training.local import Local
from fedpoison.training.optimizer import Optimizer

_LOCAL = ("local_gradients", "local_parameters", "local_training")


class Attack(Component):
    """Subclass it, declare `knows` and any parameters, and write one or more of its methods.

    `data` poisons what the attackers train on, the three `local_` methods bend that training, and
    `gradients` decides what they send.

    Examples:
        >>> class Reverse(Attack):
        ...     knows = Knowledge.HONEST_GRADIENTS
        ...     scale: float = 3.0
        ...     def gradients(self, view):
        ...         return -self.scale * view.honest.mean()
    """

    kind = "attack"
    group = "attacks"
    read_only_hint = "declare a parameter like `scale: float = 2.0`, and keep state in `view.state`"
    knows: ClassVar[Knowledge] = Knowledge.NOTHING
    fixes_data: ClassVar[bool] = (
        False  # `data` optimises one set for a single gradient, and keeps it
    )

    def data(self, view: View, samples: Samples) -> Samples:
        """Poison the data that the attackers are about to train on.

        Args:
            view: the round, as far as the attack `knows` it.
            samples: a copy of those data.

        Returns:
            As many data.
        """
        return samples

    def local_gradients(self, view: View, parameters: Tensor, gradients: Tensor) -> Tensor:
        """Bend a local step.

        Args:
            view: the round, as far as the attack `knows` it.
            parameters: (poisons, d), each attacker's local model.
            gradients: (poisons, d), each one's gradient there.

        Returns:
            What to follow in place of the gradients.
        """
        return gradients

    def local_parameters(self, view: View, parameters: Tensor) -> Tensor:
        """Move the attackers after a local step.

        Args:
            view: the round, as far as the attack `knows` it.
            parameters: (poisons, d), each attacker's local model.

        Returns:
            The models to go on from.
        """
        return parameters

    def local_training(self, local: Local) -> Local:
        """The attackers' own settings of local training, from the honest ones."""
        return local

    def gradients(self, view: View) -> Tensor | Gradients:
        """What the attackers send. By default, `view.own`.

        Args:
            view: the round, as far as the attack `knows` it.

        Returns:
            (d,), which every attacker sends, or (poisons, d).
        """
        return view.own

    def check(self, data: Data, model: Model, rule: Rule) -> None:
        """Raise a ConfigError if the attack cannot be made in this setting."""

    def check_server(self, optimizer: Optimizer) -> None:
        """Raise a ConfigError if it cannot be made against a server that steps in this way."""

    def success_set(self, test: Samples, data: Data) -> Samples | None:
        """Data on which the model's accuracy is reported as `attack_success`."""
        return None

    def tuned_success_set(self, test: Samples, data: Data, state: dict[str, Any]) -> Samples | None:
        """In place of `success_set`, where that depends on the attack's `view.state`."""
        return None

    def groups(self, count: int) -> list[tuple["Attack", range]]:
        """Which of so many attackers make which attack."""
        return [(self, range(count))]

    @property
    def has_success(self) -> bool:
        """Whether its runs report `attack_success`."""
        return self.defines("success_set") or self.defines("tuned_success_set")

    @property
    def data_only(self) -> bool:
        """Whether poisoned data are all that it needs, so that no gradient must be inverted."""
        return not any(map(self.defines, ("gradients", *_LOCAL)))

    @property
    def uses_data(self) -> bool:
        """Whether the attackers train on data of their own."""
        return self.data_only or any(map(self.defines, ("data", *_LOCAL)))

    def defines(self, method: str) -> bool:
        """Whether its class has written this method."""
        return getattr(type(self), method) is not getattr(Attack, method)


class TargetedAttack(Attack):
    """An attack that wants a certain model. It reads `view.target`, and runs report its distance.

    The default is the opposite of the true model where there is one, else the untrained model.

    Examples:
        >>> class Pull(TargetedAttack):
        ...     def gradients(self, view):
        ...         return view.parameters - view.target
    """

    target: Parameters | None = None

    def aim(self, data: Data, model: Model) -> Parameters:
        """`target`, or else the default for these data."""
        return self.target or ("opposite" if with_true_model(data, model) else "untrained")


def check_declaration(attack: Attack, data: Data, model: Model) -> None:
    """Raise a ConfigError unless the attack does something, and may know what it declares."""
    name = f"attack {attack.title!r}"
    trains = any(map(attack.defines, ("data", *_LOCAL)))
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
