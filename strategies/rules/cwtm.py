from typing import Any

from torch import Tensor

from fedpoison.gradients import Gradients
from fedpoison.strategies.context import Context
from fedpoison.strategies.forcing import Chunks, Floor, Forced, Threshold, order, order_thresholds
from fedpoison.strategies.rule import Aggregate, Claims, TolerantRule, trimmed


class CwTM(TolerantRule):
    """The coordinate-wise mean without the f least and the f greatest values.

    Needs 2f < n. Yin et al., 2018.
    """

    name = "cwtm"
    claims = Claims.BOUNDED | Claims.UNANIMOUS
    same_each_round = True
    _by_coordinate = _sorts = True

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        return trimmed(gradients, self.tolerated)

    def force(
        self, honest: Gradients, poisons: float, wanted: Tensor, floor: Floor | None
    ) -> Forced:
        return order.force(honest, round(poisons), wanted, floor, self.tolerated)

    def _threshold(self, chunks: Chunks, floor: Floor | None) -> Threshold:
        return Threshold(order_thresholds.against_trimming(chunks, self._count))
