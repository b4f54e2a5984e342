from typing import Any

from torch import Tensor

from fedpoison.gradients import Gradients
from fedpoison.strategies.context import Context
from fedpoison.strategies.forcing import Chunks, Floor, Forced, Threshold, order, order_thresholds
from fedpoison.strategies.rule import Aggregate, Claims, Rule, trimmed


class CwMed(Rule):
    """The coordinate-wise median.

    Of an even count, the midpoint of the two middle values. Yin et al., 2018.
    """

    name = "cwmed"
    claims = Claims.BOUNDED | Claims.UNANIMOUS
    same_each_round = True
    _by_coordinate = _sorts = True
    _held_by_zeros = True

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        return trimmed(gradients, (len(gradients) - 1) // 2)

    def force(
        self, honest: Gradients, poisons: float, wanted: Tensor, floor: Floor | None
    ) -> Forced:
        count = round(poisons)
        return order.force(honest, count, wanted, floor, (len(honest) + count - 1) // 2)

    def _threshold(self, chunks: Chunks, floor: Floor | None) -> Threshold:
        return Threshold(order_thresholds.against_median(chunks))
