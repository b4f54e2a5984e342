import math

from fedpoison.settings import NonNegative, PositiveCount
from fedpoison.training.schedules.base import Progress, Schedule


class Cosine(Schedule):
    """The rate falls to `eta_min` along half a cosine, as under PyTorch's CosineAnnealingLR.

    That takes `t_max` rounds, by default all of the run's. After those it stays there.
    """

    name = "cosine"
    t_max: PositiveCount | None = None
    eta_min: NonNegative = 0.0

    def rate(self, progress: Progress) -> float:
        done = min(1, (progress.round - 1) / (self.t_max or progress.rounds))
        left = (1 + math.cos(math.pi * done)) / 2
        return self.eta_min + (progress.first_rate - self.eta_min) * left
