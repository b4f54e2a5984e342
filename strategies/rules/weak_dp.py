from typing import Any

from fedpoison.gradients import Gradients
from fedpoison.settings import NonNegative, Positive
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Aggregate
from fedpoison.strategies.rules.clipmean import ClipMean
from fedpoison.strategies.tools.screening import noisy


class WeakDP(ClipMean):
    """The mean of the rows clipped to `radius`, plus Gaussian noise of deviation `sigma`.

    That is too little noise for privacy: it is meant to wash a backdoor out. Sun et al., 2019,
    with the defaults of Wang et al., 2020.
    """

    name = "weak-dp"
    same_each_round = False
    draws_at_random = True
    radius: Positive = 2.0
    sigma: NonNegative = 0.025

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        mean = super().aggregate(gradients, state, context)
        return noisy(mean, self.sigma, context) if self.sigma else mean
