from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedpoison.gradients import Gradients, linalg
from fedpoison.settings import Count, PositiveCount
from fedpoison.strategies.context import Context, Needs
from fedpoison.strategies.rule import Aggregate, Claims, checked
from fedpoison.strategies.rules.mean import shares
from fedpoison.strategies.tools.clusters import two_means
from fedpoison.strategies.tools.history import History, updated
from fedpoison.strategies.tools.lbfgs import hessian_times
from fedpoison.strategies.tools.requirements import given
from fedpoison.strategies.wrapper import Wrapper

_REFERENCES = 10  # uniform samples, for the gap statistic
_ROUNDING = 1e-9


class _Memory(NamedTuple):
    """The state, which is kept as a plain tuple."""

    rows: History  # each participant's last
    last: tuple[Tensor, ...]  # the model and the aggregate, once there has been a round
    pairs: tuple[tuple[Tensor, Tensor], ...]  # their changes from round to round
    surprises: tuple[dict[int, float], ...]  # for each round, by id
    inner: Any  # the next rule's state


class FLDetector(Wrapper):
    """Leave out the participants whose rows keep differing from what their last ones predict.

    Predictions begin after round `start`, from a Hessian estimated over `window` rounds, and are
    judged over as many. The other rows go to the mean, or to another rule, as in
    `fldetector+cwtm`. Zhang et al., 2022.
    """

    name = "fldetector"
    _rejects_rows = True
    adds_needs = Needs.IDS | Needs.EVERYONE | Needs.MODEL
    draws_at_random = True
    start: Count = 50
    window: Annotated[PositiveCount, Field(le=1000)] = 10

    @property
    def claims(self) -> Claims:  # type: ignore[override]
        return self.then.claims & Claims.UNANIMOUS  # the rows that it leaves out may be honest

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        ids = given(context.ids, self, context).tolist()
        model = given(context.parameters, self, context).to(torch.float64, copy=True)
        rows, last, pairs, surprises, inner = state or _Memory({}, (), (), (), None)
        if context.round > self.start and pairs:
            drift = hessian_times(model - last[0], pairs)
            surprises = (*surprises, _surprises(gradients, ids, rows, drift))[-self.window :]
        flagged = np.zeros(len(ids), bool)
        if len(surprises) == self.window:
            flagged = _flagged(ids, surprises, context.generator)
        kept = torch.from_numpy(~flagged).to(gradients.device)
        result = self._of_kept(gradients, kept, inner, context)
        now = model, result.vector.to(torch.float64, copy=True)
        if last:
            pairs = (*pairs, (now[0] - last[0], now[1] - last[1]))[-self.window :]
        memory = _Memory(updated(rows, ids, gradients.dense()), now, pairs, surprises, result.state)
        return replace(result, state=tuple(memory))

    def _of_kept(self, rows: Gradients, kept: Tensor, state: Any, context: Context) -> Aggregate:
        """The next rule's answer for the kept rows, or zero if they are too few for it."""
        some = rows if kept.all() else rows.select(kept)
        rule = self.then if self.then.accepts(len(some)) else self.then.fitted_to(len(some))
        if not rule.accepts(len(some)):
            none = torch.zeros_like(kept, dtype=torch.float64)
            return Aggregate(none.new_zeros(rows.dim), state, weights=none, rejected=none == 0)
        return checked(rule.aggregate(some, state, context.selecting(kept)), some)._among(kept)

    def _remembered(self, participants: int, dim: int) -> int:
        return (2 * participants + 4 * (self.window + 1)) * dim  # the second part is in float64


def _surprises(
    gradients: Gradients, ids: list[int], rows: History, drift: Tensor
) -> dict[int, float]:
    """Each row's share of the distances from the predictions. A newcomer has none."""
    known = {i: place for place, i in enumerate(ids) if i in rows}
    if not known:
        return {}
    gaps = [linalg.norm(gradients.row(place) - rows[i] - drift) for i, place in known.items()]
    return dict(
        zip(known, shares(torch.stack(gaps).nan_to_num(linalg.LARGEST)).tolist(), strict=True)
    )


def _flagged(
    ids: list[int], surprises: tuple[dict[int, float], ...], generator: torch.Generator
) -> np.ndarray:
    """The higher of two clusters of the mean surprises, if there is more than one cluster."""
    past = [[some[i] for some in surprises if i in some] for i in ids]
    flagged = np.array([bool(earlier) for earlier in past])
    scores = np.array([sum(earlier) / len(earlier) for earlier in past if earlier])
    if len(scores) < 3 or np.ptp(scores) <= _ROUNDING * scores.max():
        return np.zeros_like(flagged)
    scores = (scores - scores.min()) / np.ptp(scores)
    errors, cut = two_means(scores)
    flagged[flagged] = (scores > cut) & _are_two_clusters(errors, len(scores), generator)
    return flagged


def _are_two_clusters(errors: np.ndarray, count: int, generator: torch.Generator) -> bool:
    """Whether the gap statistic (Tibshirani et al., 2001) chooses more than one cluster.

    It chooses the least k with gap(k) ≥ gap(k + 1) − e(k + 1), so only k = 1 and 2 matter.
    """
    uniform = torch.rand(_REFERENCES, count, generator=generator, dtype=torch.float64)
    chance = np.array([two_means(sample)[0] for sample in uniform.numpy()])
    gap = np.log(chance.mean(0)) - np.log(errors)
    error = np.sqrt(1 + 1 / _REFERENCES) * np.log(chance).std(0)
    return bool(gap[0] < gap[1] - error[1])
