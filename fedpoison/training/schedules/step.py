from typing import Annotated

from pydantic import Field

from fedpoison.settings import Positive, PositiveCount
from fedpoison.training.schedules.base import Progress, Schedule


class Step(Schedule):
    """The rate is multiplied by `gamma` after each `step_size` rounds, as by PyTorch's StepLR."""

    name = "step"
    step_size: PositiveCount = 100
    gamma: Annotated[Positive, Field(le=1)] = 0.1

    def rate(self, progress: Progress) -> float:
        return progress.first_rate * self.gamma ** ((progress.round - 1) // self.step_size)
