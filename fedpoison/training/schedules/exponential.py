from typing import Annotated

from pydantic import Field

from fedpoison.settings import Positive
from fedpoison.training.schedules.base import Progress, Schedule


class Exponential(Schedule):
    """The rate is multiplied by `gamma` after each round, as by PyTorch's ExponentialLR."""

    name = "exponential"
    gamma: Annotated[Positive, Field(le=1)] = 0.99

    def rate(self, progress: Progress) -> float:
        return progress.first_rate * self.gamma ** (progress.round - 1)
