from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from fedpoison.gradients import Dense, Gradients
from fedpoison.gradients.angles import cosines
from fedpoison.gradients.base import MAX_PAIRWISE
from fedpoison.gradients.magnitudes import Balanced, balanced
from fedpoison.settings import Positive
from fedpoison.strategies.context import Context, Needs
from fedpoison.strategies.rule import Aggregate, Claims, Rule
from fedpoison.strategies.tools.history import updated
from fedpoison.strategies.tools.requirements import check_rows, given

_EPSILON = 1e-5  # the authors'
_ROUNDING = 1e-12  # a cosine this near 1 is 1


class FoolsGold(Rule):
    """Give little weight to participants whose rows, summed over the rounds, point the same way.

    Rows are clipped to `radius`. The answer is Σ w·row with each w from 0 to 1, so it is up to n
    times as long as a mean. `normalize` divides it by Σ w. Fung et al., 2020.
    """

    name = "foolsgold"
    _rejects_rows = True
    needs = Needs.IDS
    claims = Claims.BOUNDED
    radius: Annotated[Positive, Field(le=1e20)] = 1.0  # so that the sums stay finite
    normalize: bool = False

    def check(self, n: int) -> None:
        check_rows(self, n, most=MAX_PAIRWISE)

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        ids, history = given(context.ids, self, context).tolist(), state or {}
        scaled = balanced(gradients)
        clipping = scaled.clipping(self.radius)
        sums = _sums([history.get(i) for i in ids], scaled, clipping)
        trust = _trust(cosines(Dense(sums)))
        weights = clipping * (trust / trust.sum().clamp(min=1) if self.normalize else trust)
        return Aggregate(
            scaled.rows.weighted_sum(weights),
            state=updated(history, ids, sums),
            weights=weights / scaled.units,
            rejected=trust == 0,
        )

    def _remembered(self, participants: int, dim: int) -> int:
        return 2 * participants * dim


def _sums(past: list[Tensor | None], scaled: Balanced, clipping: Tensor) -> Tensor:
    """Each participant's earlier sum plus its clipped row, (n, d), kept in the run's dtype."""
    dtype = torch.promote_types(scaled.rows.dtype, torch.float32)
    nothing = clipping.new_zeros(scaled.rows.dim, dtype=dtype)
    sums = scaled.rows.added_to(
        [nothing if earlier is None else earlier for earlier in past], clipping
    )
    # A row that undoes the sum leaves only rounding, whose direction means nothing.
    undone = Dense(sums).norms() < 64 * torch.finfo(dtype).eps * clipping * scaled.norms
    return sums.index_fill_(0, undone.nonzero()[:, 0], 0)


def _trust(similarity: Tensor) -> Tensor:
    """From the (n, n) cosines. The most original has 1, unless each has a twin and all have 0."""
    similarity.diagonal().zero_()
    nearest = similarity.amax(1) + _EPSILON
    # One who resembles a sybil less than the sybils resemble each other is pardoned.
    pardoned = similarity * (nearest[:, None] / nearest).clamp(max=1)
    novelty = 1 - pardoned.amax(1)
    novelty = novelty.where(novelty > _ROUNDING, 0) / novelty.max().clamp(min=_ROUNDING)
    return ((novelty / (1 - novelty) + _EPSILON).log() + 0.5).clamp(0, 1)
