"""What attackers can make a rule answer. A rule tells that through its method `force`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from fedpoison.gradients import Gradients

Chunks = Callable[[], Iterable[Gradients]]
"""Each call is one pass over the honest rows."""


class Threshold(NamedTuple):
    """The poisons that make an aggregate zero: any rows and, if known, rows above a floor."""

    gradients: float
    above_floor: float | None = None


@dataclass(frozen=True)
class Forced:
    """The attackers' `rows`, (d,) for all or (poisons, d), and the `aggregate` that they bring.

    Examples:
        >>> def force(self, honest, poisons, wanted, floor):  # of a rule that sums the rows
        ...     return Forced((wanted - len(honest) * honest.mean()) / poisons, wanted)
    """

    rows: Tensor
    aggregate: Tensor


@dataclass(frozen=True)
class Floor:
    """A limit on rows that must come from data: each has `parameters @ row` ≥ `least`.

    Examples:
        >>> Floor(torch.ones(2), least=-1).shortfall(torch.tensor([-3.0, 0]))
        tensor(2.)
    """

    parameters: Tensor
    least: float

    def shortfall(self, rows: Tensor) -> Tensor:
        """How far each row is under the floor, or 0."""
        return (self.least - rows @ self.parameters).clamp(min=0)
