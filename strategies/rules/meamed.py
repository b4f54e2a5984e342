from typing import Any

from fedpoison.gradients import Gradients
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Aggregate, Claims, TolerantRule, around_median


class MeaMed(TolerantRule):
    """By coordinate, the mean of the n − f values nearest the median.

    Of two that are equally near, the lower. Needs 2f < n. Xie et al., 2018.
    """

    name = "meamed"
    claims = Claims.BOUNDED | Claims.UNANIMOUS
    same_each_round = True
    _by_coordinate = True

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        return around_median(gradients, len(gradients) - self.tolerated)
