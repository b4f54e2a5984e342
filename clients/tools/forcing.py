"""The rows that bring a round's aggregate to a chosen vector: from the rule, or by probes."""

from collections.abc import Callable

import torch
from torch import Tensor

from fedpoison.clients.attacks.optimal import searched
from fedpoison.clients.view import View
from fedpoison.gradients import Gradients, linalg
from fedpoison.strategies import Floor, Forced, Rule, TolerantRule
from fedpoison.strategies.rule import speaks_for_itself

_REFINEMENTS = 8
_CLOSE = 1e-13  # of the honest rows' spread


def forced(view: View, rule: Rule, honest: Gradients, wanted: Tensor, at: Tensor) -> Forced:
    """Beside these honest rows of the model `at`. There may be more of them than a round has."""
    return _as_the_rule_says(view, rule, honest, wanted, at) or _probed(view, honest, wanted)


def _as_the_rule_says(
    view: View, rule: Rule, honest: Gradients, wanted: Tensor, at: Tensor
) -> Forced | None:
    """None if it cannot say."""
    if not speaks_for_itself(rule):
        return None
    lowest = view.gradient_floor
    floor = None if lowest is None else Floor(at.double(), lowest)
    # Where all the rows stand for a round's, the attackers and f grow in step with them.
    scale = max(1, len(honest) / max(1, view.participants))
    if scale > 1 and isinstance(rule, TolerantRule):
        rule = rule.replace(f=round(scale * rule.tolerated))
    honest = honest if honest.all_finite() else honest.select(honest.finite())
    if not len(honest):
        return Forced(wanted, wanted)
    poisons = scale * view.poisons
    found = rule.fitted_to(len(honest) + round(poisons)).force(honest, poisons, wanted, floor)
    if found is None or found.rows.ndim == 1 or scale == 1:
        return found
    return Forced(found.rows[(scale * torch.arange(view.poisons)).long()], found.aggregate)


def _probed(view: View, honest: Gradients, wanted: Tensor) -> Forced:
    """One row for all: the best along a line from the honest mean, and then secant steps."""
    finite = honest if honest.all_finite() else honest.zeroed()
    mean = finite.mean()
    spread = float(finite.distances(mean).median())
    tries: list[Forced] = []

    def miss(found: Forced) -> float:
        return float(linalg.norm(found.aggregate - wanted).nan_to_num(float("inf")))

    def probe(row: Tensor) -> Forced:
        tries.append(Forced(row, view.probe(row, honest).double()))
        return tries[-1]

    if miss(probe(wanted)) <= _CLOSE * spread:
        return tries[0]
    leverage = (view.participants + view.poisons) / view.poisons  # what the mean would need
    reach = min(leverage, spread / (float(linalg.norm(wanted - mean)) or 1) or leverage)
    searched(reach, lambda scale: -miss(probe(mean.lerp(wanted, scale))))
    best = min(tries, key=miss)
    for _ in range(_REFINEMENTS):
        if miss(best) <= _CLOSE * spread:
            break
        tries[:] = [best]
        _secant_steps(probe, best, wanted, leverage)
        if (better := min(tries, key=miss)) is best:
            break
        best = better
    return best


def _secant_steps(
    probe: Callable[[Tensor], Forced], start: Forced, wanted: Tensor, leverage: float
) -> None:
    """With one slope for the whole row, and with one for each coordinate."""
    gap = wanted - start.aggregate
    step = leverage * gap
    moved = probe(start.rows + step).aggregate - start.aggregate
    if moved.any():
        probe(start.rows + step * (gap @ moved) / (moved @ moved))
        probe(start.rows + step * (gap / moved).where(gap * moved > 0, 0))
