from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients, linalg
from fedpoison.gradients.base import MAX_PAIRWISE
from fedpoison.gradients.magnitudes import Balanced, balanced
from fedpoison.strategies.context import Context, Needs
from fedpoison.strategies.rule import Aggregate, Claims, Rule, weighted
from fedpoison.strategies.tools.local_models import LocalModels
from fedpoison.strategies.tools.requirements import check_rows, given
from fedpoison.strategies.tools.screening import Share, shares_among
from fedpoison.strategies.tools.selection import lowest

_ROUNDING = 1e-9  # less variation than this share of a value tells nothing


class MultiMetrics(Rule):
    """The mean of the `share` of rows whose models stand out least by three measures together.

    They are a model's sums, over the others, of (1 − cos)², the L1 distance and the difference in
    norm. If it is `weighted`, rows count by their data. Needs share·n ≥ 1. Huang et al., 2023.
    """

    name = "multi-metrics"
    _rejects_rows = True
    claims = Claims.UNANIMOUS
    same_each_round = True
    share: Share = 0.3
    weighted: bool = False

    @property
    def needs(self) -> Needs:  # type: ignore[override]
        return Needs.MODEL | Needs.SIZES if self.weighted else Needs.MODEL

    def check(self, n: int) -> None:
        check_rows(self, n, most=MAX_PAIRWISE)
        if self.share * n < 1:
            raise ConfigError(
                f"multi-metrics needs share·n ≥ 1, but share = {self.share} and n = {n}"
            )

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        scaled = balanced(gradients)
        models = LocalModels(scaled, given(context.parameters, self, context), context.rate)
        growth = models.growth()
        measures = [
            models.cosine_distances().square().sum(1),
            _manhattan(scaled).sum(1),
            (growth - growth[:, None]).abs().sum(1),
        ]
        scores = _whitened_squares(torch.stack(measures, dim=1))
        kept = lowest(scores, int(self.share * len(gradients)), gradients) > 0
        weights = shares_among(kept, context.sizes if self.weighted else None)
        return replace(weighted(gradients, weights), rejected=~kept)


def _manhattan(scaled: Balanced) -> Tensor:
    """The L1 distance between each two rows, (n, n), in some common unit."""
    units = (scaled.units / scaled.units.max())[:, None]
    total = units.new_zeros(len(units), len(units))
    for span in scaled.rows.spans():
        total += torch.cdist(wide := span * units, wide, p=1)
    return total


def _whitened_squares(measures: Tensor) -> Tensor:
    """xᵀC⁻¹x for each row x, up to a factor, in the directions in which the rows vary at all."""
    measures = measures / measures.amax(0).clamp(min=linalg.TINY)
    _, spreads, axes = torch.linalg.svd(measures - measures.mean(0), full_matrices=False)
    whitened = (measures @ axes.T / spreads).where(spreads > _ROUNDING, 0)
    return linalg.rounded(whitened.square().sum(1), bits=20)
