"""What one row adds to a rule's balance. The aggregate is a point at which the pulls cancel.

Hoang, 2024, Lemmas 2 and 3, give them for GeoMed and ClipMean.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fedpoison.clients.view import View
from fedpoison.gradients import Gradients, Repeated, Stacked
from fedpoison.models.backward.traced import Traced
from fedpoison.strategies import ClipMean, CwMed, CwTM, GeoMed, Mean, Rule
from fedpoison.strategies.forcing.geometric import unit_sum
from fedpoison.strategies.forcing.sums import clipped_sum

_SOFT_SIGN = 0.3  # of a coordinate's honest deviation, over which a poison's sign turns


@dataclass(frozen=True, kw_only=True)
class Balance:
    """It holds where the poisons' mean pull is `needed`, give or take the `slack`.

    `pull` sums over rows. Without it, a row pulls by itself, as under the mean.
    """

    needed: Tensor
    pull: Callable[[Traced], Tensor] | None = None
    slack: Tensor | None = None

    def left_by_zeros(self, like: Tensor) -> Tensor:
        """What poisons with no gradient would leave."""
        zero = torch.zeros_like(like)
        return self.left(self.pull(Traced.of(zero[None])) if self.pull else zero)

    def left(self, mean_pull: Tensor) -> Tensor:
        gap = mean_pull - self.needed.to(mean_pull)
        return gap if self.slack is None else gap - gap.clamp(-self.slack, self.slack)


def solved_for(rule: Rule) -> Rule:
    """The rule itself if its pull is known, and else the mean."""
    return rule if isinstance(rule, GeoMed | ClipMean | CwMed | CwTM) else Mean()


def balance_in(view: View, honest: Gradients, ratio: float, point: Tensor) -> Balance:
    """For a round's rule, from any sample of honest rows."""
    rule = solved_for(view.rule)
    honest = honest if honest.all_finite() else honest.select(honest.finite())
    if not len(honest):
        return Balance(needed=torch.full_like(point, torch.nan))
    f = rule.tolerated if isinstance(rule, CwTM) else 0
    trimmed = round(f * len(honest) / max(1.0, ratio * view.poisons))
    return balance(rule, honest, ratio, min(trimmed, (len(honest) - 1) // 2), point)


def balance(rule: Rule, honest: Gradients, ratio: float, trimmed: int, point: Tensor) -> Balance:
    """For the aggregate to be `point`, with `ratio` honest rows to each poison.

    CwTM leaves out `trimmed` of these honest rows from each end.
    """
    weight = ratio / len(honest)
    if isinstance(rule, GeoMed):
        total, _ = unit_sum(honest, point, honest.distances(point.double()))
        return Balance(needed=-weight * total, pull=lambda rows: _units(rows, point))
    if isinstance(rule, CwMed):
        return _of_signs(honest, weight, point)
    if isinstance(rule, CwTM) and trimmed:
        return _of_trimming(honest, weight, trimmed, point)
    radius = rule.radius if isinstance(rule, ClipMean) else torch.inf
    needed = (1 + ratio) * point - weight * clipped_sum(honest, radius)
    if not isinstance(rule, ClipMean):
        return Balance(needed=needed)

    def clipped(rows: Traced) -> Tensor:
        return rows.weighted_sum((rows.squares() / rule.radius**2).clamp(min=1).rsqrt())

    return Balance(needed=needed, pull=clipped)


def _units(rows: Traced, point: Tensor) -> Tensor:
    squares = rows.squares()
    if point.any():
        squares = squares - 2 * rows.dots(point) + point.square().sum()
    weights = squares.clamp(min=torch.finfo(squares.dtype).tiny ** 0.5).rsqrt()
    return rows.weighted_sum(weights) - point * weights.sum()


def _of_signs(honest: Gradients, weight: float, point: Tensor) -> Balance:
    """A sign has no slope to follow, so a poison's is softened. A tie may pull either way."""
    counts, start = [], 0
    for span in honest.spans():
        signs = span.sub_(point[start : (start := start + span.shape[1])]).sign_()
        counts.append(torch.stack([signs.sum(0), len(signs) - signs.abs_().sum(0)]))
    net, ties = weight * torch.cat(counts, dim=1)
    width = _SOFT_SIGN * honest.deviation().to(point)
    steepness = (1 / width).where(width > 0, 0)

    def pull(rows: Traced) -> Tensor:
        return steepness * (rows.clamped_sum(point - width, point + width) - len(rows) * point)

    return Balance(needed=-net, pull=pull, slack=ties)


def _of_trimming(honest: Gradients, weight: float, trimmed: int, point: Tensor) -> Balance:
    """A trimmed poison lets in an honest value from its end, and so pulls by their mean."""
    count, kept = len(honest), len(honest) - 2 * trimmed
    middle, far = kept * honest.trimmed_mean(trimmed), 2 * float(honest.norms().max())

    def end(sign: int) -> Tensor:
        beyond = Repeated(torch.full_like(point, sign * far), trimmed)
        with_end = (count - trimmed) * Stacked([honest, beyond]).trimmed_mean(trimmed)
        return ((with_end - middle) / trimmed).to(point)

    low, high = end(-1), end(1)
    return Balance(
        needed=(1 + weight * kept) * point - weight * middle,
        pull=lambda rows: rows.clamped_sum(low, high),
    )
