"""The interface of a schedule."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from fedpoison.settings import Component


@dataclass(frozen=True, kw_only=True)
class Progress:
    """How far training has come. Only a server knows the last three."""

    first_rate: float
    round: int  # from 1
    rounds: int
    last_rate: float = 0.0
    earlier_norms: Sequence[float] = ()  # of the aggregates
    norm: Tensor | None = None  # of this round's


class Schedule(Component):
    """A learning rate for each round."""

    kind = "schedule"
    usual_rate: ClassVar[float | None] = None
    server_only: ClassVar[bool] = False

    @abstractmethod
    def rate(self, progress: Progress) -> float: ...
