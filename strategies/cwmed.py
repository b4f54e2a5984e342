from typing import Any

from fedpoison.gradients import Gradients
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Aggregate, Claims, Rule, trimmed


class CwMed(Rule):
    """The coordinate-wise median.

    Of an even count, the midpoint of the two middle values. Yin et al., 2018.
    """

    name = "cwmed"
    claims = Claims.BOUNDED | Claims.UNANIMOUS
    same_each_round = True
    _by_coordinate = True

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        return trimmed(gradients, (len(gradients) - 1) // 2)
