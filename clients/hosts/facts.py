"""What attackers can be told: what anyone in the run knows, and what only a simulation does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from fedpoison.data import Data
from fedpoison.gradients import Gradients
from fedpoison.models import Model
from fedpoison.population.plan import Attendance
from fedpoison.strategies import Context, Rule


@dataclass(frozen=True, kw_only=True)
class PublicFacts:
    """What anyone in a run knows, whatever an attack declares."""

    seed: int
    data: Data
    model: Model
    attendance: Attendance
    target: Tensor | None
    gradient_floor: float | None  # the model's, if it is finite and the level is data
    server_rate: Callable[[int], float]  # of its step in a round, as far as that is fixed ahead
    honest_sizes: Callable[[int], Tensor] | None  # of a round, if rows count by their sizes


class Oracle(Protocol):
    """An attack may ask it only for what its `knows` declares."""

    rule: Rule
    ridge: float
    true_model: Tensor | None

    def honest_at(self, parameters: Tensor, round: int = 1) -> Gradients: ...

    def clean_run(self, same_start: bool) -> Tensor: ...

    def honest_sizes(self, round: int | None) -> Tensor: ...

    def honest_aliases(self, round: int | None) -> Tensor: ...

    def attackers_aliases(self, round: int | None) -> Tensor: ...

    def context(self, parameters: Tensor, round: int) -> Context: ...
