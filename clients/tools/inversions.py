"""Inversions: ways to turn the gradients that an attack wants into data that have them."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fedpoison.clients.tools.crafting import Crafting, check_craftable
from fedpoison.clients.tools.pulls import Balance
from fedpoison.data import Data, Samples
from fedpoison.data.bounds import Bounds
from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients, Repeated
from fedpoison.models import Model
from fedpoison.models.base import Learner
from fedpoison.models.normalization import Normalization
from fedpoison.settings import Component, Positive, Steps


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """The `rows` that the attackers are to send at these `parameters`, from data within `bounds`.

    An attacker's row is the mean gradient of the `each` data that it uses in a step.

    Examples:
        >>> def invert(self, wanted):  # for least squares at zero, where a gradient is -y·x
        ...     rows = wanted.distinct()
        ...     return Samples(rows, -torch.ones(len(rows)))
    """

    rows: Gradients
    parameters: Tensor
    bounds: Bounds
    each: int
    data: Data
    model: Model
    last: Samples | None  # what the inversion gave in the round before
    learner: Learner  # the model at work
    _honest: Callable[[], Samples]
    _balance: Callable[[], Balance]

    def honest(self) -> Samples:
        """`each` unpoisoned data for each attacker in turn."""
        return self._honest()

    def balance(self) -> Balance:
        """What the data must pull together, for the rule to give what it would on `rows`."""
        return self._balance()

    def distinct(self) -> Tensor:
        """The rows as a tensor, which has only one if all attackers are to send the same."""
        return self.rows.row(0)[None] if isinstance(self.rows, Repeated) else self.rows.dense()


class Inversion(Component):
    """Subclass it and write `invert`, for an attack at `level = "data"`.

    Examples:
        >>> class Silence(Inversion):
        ...     def invert(self, wanted):
        ...         return Samples(torch.zeros(1, wanted.data.width), torch.zeros(1))
    """

    kind = "inversion"
    group = "inversions"

    @abstractmethod
    def invert(self, wanted: Wanted) -> Samples:
        """`wanted.each` data for each attacker in turn, or one for each, or one for them all."""

    def check(self, data: Data, model: Model) -> None:
        """Raise a ConfigError if this model's gradients cannot be inverted in this way."""


class ClosedForm(Inversion):
    """The model's own formula for a datum with a given gradient, or with the nearest it can have.

    Hoang, 2024, Lemma 1.
    """

    name = "closed-form"

    def check(self, data: Data, model: Model) -> None:
        if model.closed_form(data) is None:
            raise ConfigError(
                f"model {model.title!r} has no gradient inversion in closed form: use 'matching'"
            )

    def invert(self, wanted: Wanted) -> Samples:
        inverse = wanted.model.closed_form(wanted.data)
        assert inverse is not None
        normalization = wanted.learner.normalization
        bounds = _normalized(wanted.bounds, normalization) if normalization else wanted.bounds
        found = inverse(wanted.parameters.double(), wanted.distinct().double(), bounds)
        inputs = torch.nn.functional.pad(
            found.inputs, (0, wanted.data.width - found.inputs.shape[1])
        )
        return Samples(normalization.undone(inputs) if normalization else inputs, found.labels)


def _normalized(bounds: Bounds, normalization: Normalization) -> Bounds:
    """A region of that kind whose raw inputs all lie within the bounds, if there is one."""
    mean, std = (part.double() for part in normalization)
    if bounds.box:
        low, high = ((end - mean) / std for end in bounds.box)
        box = float(low.max()), float(high.min())
        return Bounds(box=box if box[0] < box[1] else None)
    radius = float(((bounds.ball or 0) - mean.norm()) / std.max())
    return Bounds(ball=radius if radius > 0 else None)


class Matching(Inversion):
    """Optimise inputs and labels by `steps` of Adam, until their gradients are the wanted ones.

    If they are matched `together`, only their joint effect counts, which is far easier: the
    aggregate if the attack can probe for it, and else their mean. `lr` is a share of the data's
    deviation. Zhu, Liu and Han, 2019.
    """

    name = "matching"
    steps: Steps = 100
    lr: Positive = 0.3
    together: bool = False

    def check(self, data: Data, model: Model) -> None:
        check_craftable(data, model, "level = 'data'")

    def invert(self, wanted: Wanted) -> Samples:
        honest, count = wanted.honest(), len(wanted.rows)
        start = wanted.last if wanted.last and len(wanted.last) == len(honest) else honest
        rows = None if self.together else wanted.distinct()
        sought = count if rows is None else len(rows)
        crafting = Crafting(
            learner=wanted.learner,
            data=wanted.data,
            honest=honest,
            parameters=wanted.parameters,
            bounds=wanted.bounds,
            sizes=None if wanted.each == 1 else [wanted.each] * sought,
            steps=self.steps,
            lr=self.lr,
        )
        if rows is None:
            return crafting.balancing(start, wanted.balance())[0]
        found = crafting.matching(start.part(0, sought * wanted.each), rows)
        return found.take(torch.arange(len(start)) % len(found))
