from typing import Any

import torch
from torch import Tensor

from fedpoison.gradients import Gradients, linalg
from fedpoison.gradients.angles import cosines_with
from fedpoison.gradients.magnitudes import balanced
from fedpoison.settings import Positive
from fedpoison.strategies.context import Context, Needs
from fedpoison.strategies.rule import Aggregate, Claims, Rule
from fedpoison.strategies.tools.requirements import given
from fedpoison.strategies.tools.screening import Share, clipped_mean, typical


class AlignIns(Rule):
    """Keep the rows that are typical in their angle to the model and their agreement in sign.

    Agreement is how much of a row's largest `share` of coordinates has the majority's sign.
    Typical is within so many deviations of the median. The kept rows are clipped to their median
    norm and averaged, by their counts of data if it is `weighted`. Xu et al., 2025.
    """

    name = "alignins"
    _rejects_rows = True
    claims = Claims.UNANIMOUS
    same_each_round = True
    share: Share = 0.3
    cosine_deviations: Positive = 1.0
    sign_deviations: Positive = 1.0
    weighted: bool = False

    @property
    def needs(self) -> Needs:  # type: ignore[override]
        return Needs.MODEL | Needs.SIZES if self.weighted else Needs.MODEL

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        parameters, scaled = given(context.parameters, self, context), balanced(gradients)
        kept = typical(cosines_with(scaled, parameters), self.cosine_deviations)
        kept &= typical(self._agreements(gradients), self.sign_deviations)
        radius = scaled.lengths[kept].median() if kept.any() else 0.0
        return clipped_mean(scaled, radius, kept, context.sizes if self.weighted else None)

    def _agreements(self, gradients: Gradients) -> Tensor:
        majority, count = gradients.sign_sum().sign(), max(1, int(self.share * gradients.dim))
        step, agreements = linalg.rows_per_chunk(gradients.dim), []
        for first in range(0, len(gradients), step):
            rows = gradients.select(slice(first, first + step)).dense()
            largest = rows.abs().topk(count, sorted=False).indices
            agreements.append((rows.gather(1, largest).sign() == majority[largest]).sum(1))
        return torch.cat(agreements).double() / count
