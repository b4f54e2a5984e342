import math

from fedpoison.settings import Positive, PositiveCount
from fedpoison.training.schedules.base import Progress, Schedule


class AppendixG(Schedule):
    """The paper's schedule: lr·0.9^k/√t, from lr = 0.05.

    k counts the checks, one in `every` rounds, at which the aggregate's norm had not fallen.
    """

    name = "appendix-g"
    usual_rate = 0.05
    server_only = True
    shrink: Positive = 0.9
    every: PositiveCount = 10

    def rate(self, progress: Progress) -> float:
        earlier, done = progress.earlier_norms, len(progress.earlier_norms)
        if done == 0:
            return progress.last_rate
        assert progress.norm is not None
        failed = done % self.every == 0 and float(progress.norm) >= earlier[-self.every]
        return progress.last_rate * math.sqrt(done / (done + 1)) * (self.shrink if failed else 1)
