from dataclasses import replace
from functools import partial
from typing import Any

from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients
from fedpoison.settings import Count
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Aggregate, Claims, checked
from fedpoison.strategies.rules import mean
from fedpoison.strategies.wrapper import Wrapper


class RobustLearningRate(Wrapper):
    """The mean, negated in each coordinate where |Σ sign| is under `threshold`.

    Another rule may take the mean's place, as in `rlr+cwmed`. Needs threshold ≤ n.
    Ozdayi et al., 2021.
    """

    name = "rlr"
    same_each_round = True
    threshold: Count = 4

    @property
    def claims(self) -> Claims:  # type: ignore[override]
        return self.then.claims

    @property
    def draws_at_random(self) -> bool:  # type: ignore[override]
        return self.then.draws_at_random

    def check(self, n: int) -> None:
        super().check(n)
        if n < self.threshold:  # every step would go uphill
            raise ConfigError(
                f"rlr needs threshold ≤ n, but threshold = {self.threshold} and n = {n}"
            )

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        result = checked(self.then.aggregate(gradients, state, context), gradients)
        agreed = gradients.sign_sum().abs() >= self.threshold
        vector, weights = result.vector.where(agreed, -result.vector), result.weights
        shares = result._shares if weights is None else partial(mean.shares, weights.abs())
        return replace(result, vector=vector, weights=None, _shares=shares)
