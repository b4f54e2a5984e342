import math
from typing import Any

from torch import Tensor

from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients, linalg
from fedpoison.strategies.context import Context, Needs
from fedpoison.strategies.forcing import Floor, Forced, sums
from fedpoison.strategies.rule import Aggregate, Claims, Rule, weighted


class Mean(Rule):
    """The average, which one row can move anywhere.

    If it is `weighted`, each row counts by its participant's number of data, as in FedAvg.
    McMahan et al., 2017.
    """

    name = "mean"
    same_each_round = True
    _by_coordinate = True
    claims = Claims.UNANIMOUS
    weighted: bool = False

    @property
    def needs(self) -> Needs:  # type: ignore[override]
        return Needs.SIZES if self.weighted else Needs.NOTHING

    @property
    def _weighs_by_size(self) -> bool:
        return self.weighted

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        if not self.weighted:
            return Aggregate(gradients.mean(), weights=gradients.equal_weights())
        if context.sizes is None:
            raise ConfigError("a weighted mean needs each row's count of data, in context.sizes")
        return weighted(gradients, shares(context.sizes))

    def force(
        self, honest: Gradients, poisons: float, wanted: Tensor, floor: Floor | None
    ) -> Forced | None:
        return None if self.weighted else sums.force(honest, poisons, wanted, floor, math.inf)


def shares(sizes: Tensor) -> Tensor:
    """In proportion to the sizes, or equal if all are 0."""
    sizes = sizes.double()
    relative = (sizes / linalg.power_of_two(sizes.max())).where(sizes.any(), 1)
    return relative / relative.sum()
