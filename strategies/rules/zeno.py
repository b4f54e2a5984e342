from typing import Any

import torch

from fedpoison.gradients import Gradients
from fedpoison.settings import Positive, PositiveCount
from fedpoison.strategies.context import Context, Needs
from fedpoison.strategies.rule import Aggregate, Claims, TolerantRule, filtered
from fedpoison.strategies.tools.local_models import local_model
from fedpoison.strategies.tools.requirements import given
from fedpoison.strategies.tools.selection import lowest


class Zeno(TolerantRule):
    """The mean of the n − f rows whose steps lower the loss on the server's data the most.

    A row g pays `penalty`·η·mean(g²) for its length, at the rate η. The server holds `data` data,
    and tries a fresh `batch` of them in each round. Needs f < n. Xie et al., 2019.
    """

    name = "zeno"
    _rejects_rows = True
    needs = Needs.MODEL | Needs.EVALUATE
    claims = Claims.BOUNDED | Claims.UNANIMOUS
    draws_at_random = True
    data: PositiveCount = 100
    batch: PositiveCount = 4
    penalty: Positive = 1 / 200

    @property
    def server_data(self) -> int:
        return self.data

    def check(self, n: int) -> None:
        self._require(self.tolerated < n, "f < n", n)

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        n, rate, parameters = len(gradients), context.rate, given(context.parameters, self, context)
        evaluate = given(context.evaluate, self, context).on_batch(self.batch, context.generator)
        # The loss before the step is the same for all, so it has no part in the ranking.
        models = (local_model(gradients.row(i), parameters, rate) for i in range(n))
        losses = torch.stack([evaluate(model).loss for model in models])
        costs = losses + self.penalty * rate * gradients.norms().square() / gradients.dim
        costs = costs.where(costs.isfinite(), torch.inf)
        return filtered(gradients, lowest(costs, n - self.tolerated, gradients))
