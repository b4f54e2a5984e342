"""What attackers can be told: what anyone in the run knows, and what only a simulation does."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from fedpoison.algorithms.parts import Part
from fedpoison.models.task import LearningTask
from fedpoison.population.plan import Population
from fedpoison.strategies import Context, Rule
from fedpoison.training.local import Local
from fedpoison.training.optimizer import Optimizer
from fedpoison.training.reply import Reply
from fedpoison.training.schedules import Progress
from fedpoison.training.trainer import Trainer


@dataclass(frozen=True, kw_only=True)
class TrainingFacts:
    """How the run trains, without its rule."""

    rounds: int
    last_attacked: int  # the last round in which the attackers attack
    momentum: float  # the sources'
    local: Local | None
    local_steps: int  # in a round, of a source of the average size
    optimizer: Optimizer  # the server's

    def server_rate(self, round: int) -> float:
        """A schedule that follows the aggregates can tell only its first rate."""
        first = self.optimizer.lr
        return self.optimizer.schedule.rate(
            Progress(first_rate=first, round=round, rounds=self.rounds, last_rate=first)
        )


@dataclass(frozen=True, kw_only=True)
class PublicFacts:
    """What a group of attackers knows, whatever its attack declares."""

    seed: int  # the group's own
    task: LearningTask
    population: Population
    trainer: Trainer  # the honest sources'
    parts: Mapping[str, Part]  # of a reply
    target: Tensor | None
    gradient_floor: float | None  # the model's, if it is finite and the level is data
    training: TrainingFacts


class Oracle(Protocol):
    """An attack may ask it only for what its `knows` declares."""

    rule: Rule
    ridge: float
    true_model: Tensor | None

    def honest_at(self, parameters: Tensor, round: int = 1, *, whole: bool = False) -> Reply: ...

    def clean_run(self, same_start: bool) -> Tensor: ...

    def context(self, parameters: Tensor, round: int) -> Context: ...
