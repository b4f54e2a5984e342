"""The interface of an attack."""

from abc import abstractmethod
from typing import ClassVar

from torch import Tensor

from fedpoison.clients.view import Knowledge, View
from fedpoison.data import Data
from fedpoison.data.synthetic import Synthetic
from fedpoison.errors import ConfigError
from fedpoison.models import LinearModel, Model
from fedpoison.settings import Component
from fedpoison.strategies import Rule


class Attack(Component):
    """Subclass it, declare `knows` and any parameters, and write `gradients`."""

    kind = "attack"
    knows: ClassVar[Knowledge] = Knowledge.NOTHING

    @abstractmethod
    def gradients(self, view: View) -> Tensor:
        """(d,), which every attacker sends, or (poisons, d)."""

    def check(self, data: Data, model: Model, rule: Rule) -> None:
        """Raise a ConfigError if the attack cannot be made in this setting."""
        if Knowledge.TRUE_MODEL in self.knows and with_true_model(data, model) is None:
            raise ConfigError(
                f"attack {self.label()!r} needs the true model, which only a linear model of "
                f"synthetic data has, not {model.label()!r} on {data.label()!r}"
            )


def with_true_model(data: Data, model: Model) -> Synthetic | None:
    """The data, if they have true coefficients that the model's parameters estimate."""
    return data if isinstance(data, Synthetic) and isinstance(model, LinearModel) else None
