from typing import Any

from fedpoison.gradients import Gradients
from fedpoison.strategies.rule import Aggregate, Context, Rule


class Mean(Rule):
    """The plain average, which one row can move anywhere."""

    name = "mean"
    same_each_round = True

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        return Aggregate(gradients.mean(), weights=gradients.equal_weights())
