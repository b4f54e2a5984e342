"""The kinds of thing that a source may send beside its update."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from fedpoison.errors import ConfigError
from fedpoison.models.base import Learner
from fedpoison.strategies.tools.buffers import combined
from fedpoison.strategies.tools.screening import median
from fedpoison.training.reply import BUFFERS, LOSS, SIZE, UPDATE

if TYPE_CHECKING:
    from fedpoison.algorithms.replies import Inbox

Truth = Callable[[], Tensor | None]


class Part(ABC):
    """Its shape, how the server combines it, and what becomes of it on its way there."""

    through_send: ClassVar[bool] = False  # whether `send` covers it. If not, there is no ε
    is_reported: ClassVar[bool] = False  # whether the rule is shown it

    @abstractmethod
    def like(self, parameters: Tensor) -> Tensor:
        """A tensor with the shape, dtype and device of one source's."""

    @abstractmethod
    def combine(self, inbox: "Inbox", name: str) -> Tensor:
        """One value from those of all who replied."""

    def from_attackers(self, parameters: Tensor, count: int, truth: Truth) -> Tensor | None:
        """What so many send if nothing else gives it. `truth` trains them honestly for it."""
        return None

    @property
    def held(self) -> Tensor | None:
        """Where the model itself holds it. The server overwrites that, and sends it along."""
        return None


class Vector(Part):
    """d numbers, as an update is. The rule combines them, with a state of its own for each part.

    `send` covers them. Attackers send zeros, unless their attack or `derive` gives more.

    Examples:
        >>> parts = {"control": Vector()}  # in the body of an Algorithm
    """

    through_send = True

    def like(self, parameters: Tensor) -> Tensor:
        return parameters

    def combine(self, inbox: "Inbox", name: str) -> Tensor:
        answer = inbox.answer(name)
        return torch.zeros_like(inbox.parameters) if answer is None else answer.vector

    def from_attackers(self, parameters: Tensor, count: int, truth: Truth) -> Tensor | None:
        return parameters.new_zeros(count, len(parameters))


class Number(Part):
    """One number, which a rule reads in `context.reported`. They combine by their median.

    Attackers report their true value, or the honest median if they hold no data.

    Examples:
        >>> parts = {"steps": Number()}  # in the body of an Algorithm
    """

    is_reported = True

    def like(self, parameters: Tensor) -> Tensor:
        return parameters.new_zeros((), dtype=torch.float64)

    def combine(self, inbox: "Inbox", name: str) -> Tensor:
        return median(inbox.context.reported[name])

    def from_attackers(self, parameters: Tensor, count: int, truth: Truth) -> Tensor | None:
        return truth()


@dataclass(frozen=True, eq=False)
class _Buffers(Part):
    """Such as BatchNorm's statistics. Those of a source whose row is not finite are left out."""

    flat: Tensor

    @property
    def held(self) -> Tensor:
        return self.flat

    def like(self, parameters: Tensor) -> Tensor:
        return self.flat

    def combine(self, inbox: "Inbox", name: str) -> Tensor:
        if (sent := inbox.part(name)) is None:
            return self.flat
        usable = inbox.rows.finite() & sent.isfinite().all(1)
        kept = sent[usable]
        return combined(inbox.rule, kept, inbox.sizes[usable]) if len(kept) else self.flat


def of_model(learner: Learner) -> dict[str, Part]:
    """The parts that a model adds to every reply."""
    return {} if learner.buffers is None else {BUFFERS: _Buffers(learner.buffers)}


def check_parts(parts: Any, owner: str) -> None:
    """Raise a ConfigError unless they are as an algorithm must declare them."""
    if not isinstance(parts, Mapping) or not all(isinstance(p, Part) for p in parts.values()):
        raise ConfigError(f"{owner}: `parts` must be a dict such as {{'steps': Number()}}")
    for name in parts:
        if not isinstance(name, str) or name in (UPDATE, LOSS, SIZE, BUFFERS):
            raise ConfigError(f"{owner} cannot name a part {name!r}: give it another name")
