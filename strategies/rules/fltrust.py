from typing import Any

from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients, linalg
from fedpoison.gradients.magnitudes import balanced
from fedpoison.settings import PositiveCount
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Aggregate, Claims, Rule


class FLTrust(Rule):
    """Weight rows by their positive cosine with the server's own gradient, at that one's length.

    The server holds `data` data. If no row earns trust, the answer is zero. Cao et al., 2021.
    """

    name = "fltrust"
    claims = Claims.BOUNDED
    data: PositiveCount = 100

    @property
    def server_data(self) -> int:
        return self.data

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        if (trusted := context.server_gradient) is None:
            raise ConfigError(
                "fltrust needs the server's gradient, in `Context(server_gradient=…)`"
            )
        rows, units, norms = balanced(gradients)
        norms, unit = norms.where(norms > 0, 1), linalg.power_of_two(trusted.double().abs().max())
        trusted = trusted.double() / unit
        trust = (rows.dots(trusted) / norms).clamp(min=0)
        weights = trust / trust.sum().clamp(min=1e-300) * trusted.norm() / norms
        return Aggregate(rows.weighted_sum(weights) * unit, weights=weights * unit / units)
