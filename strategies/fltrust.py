from typing import Any

from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients
from fedpoison.settings import PositiveCount
from fedpoison.strategies.rule import Aggregate, Context, Rule, weighted


class FLTrust(Rule):
    """Weight rows by their positive cosine with the server's own gradient, at that one's length.

    The server holds `data` data. If no row earns trust, the answer is zero. Cao et al., 2021.
    """

    name = "fltrust"
    data: PositiveCount = 100

    @property
    def server_data(self) -> int:
        return self.data

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        if (own := context.server_gradient) is None:
            raise ConfigError(
                "fltrust needs the server's gradient, in `Context(server_gradient=…)`"
            )
        norms = gradients.norms()
        norms = norms.where(norms > 0, 1)
        trust = (gradients.dots(own) / norms).clamp(min=0)
        return weighted(gradients, trust / trust.sum().clamp(min=1e-300) * own.norm() / norms)
