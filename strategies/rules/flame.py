from typing import Any

from fedpoison.gradients import Gradients, linalg
from fedpoison.gradients.base import MAX_PAIRWISE
from fedpoison.gradients.magnitudes import balanced
from fedpoison.settings import NonNegative
from fedpoison.strategies.context import Context, Needs
from fedpoison.strategies.rule import Aggregate, Claims, Rule
from fedpoison.strategies.tools.clusters import majority_cluster
from fedpoison.strategies.tools.local_models import LocalModels
from fedpoison.strategies.tools.requirements import check_rows, given
from fedpoison.strategies.tools.screening import clipped_mean, median, noisy


class FLAME(Rule):
    """Keep the majority whose models point the same way, clip them, average, and add noise.

    Rows are clipped to S, the median norm of all rows, and the noise has a deviation of `noise`·S
    in each coordinate. Nguyen et al., 2022.
    """

    name = "flame"
    _rejects_rows = True
    needs = Needs.MODEL
    claims = Claims.BOUNDED
    draws_at_random = True
    noise: NonNegative = 0.001

    def check(self, n: int) -> None:
        check_rows(self, n, most=MAX_PAIRWISE)

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        scaled = balanced(gradients)
        models = LocalModels(scaled, given(context.parameters, self, context), context.rate)
        kept = majority_cluster(models.cosine_distances())
        radius = median(scaled.lengths).clamp(max=linalg.LARGEST)
        mean = clipped_mean(scaled, radius, kept)
        return noisy(mean, self.noise * radius, context) if self.noise else mean
