from collections.abc import Callable

import torch
from torch import Tensor

from fedpoison.clients.attack import TargetedAttack
from fedpoison.clients.attacks.stationary import require_equal_weights
from fedpoison.clients.view import Knowledge, View
from fedpoison.data import Data
from fedpoison.gradients import Gradients
from fedpoison.models import Model
from fedpoison.strategies import ClipMean, GeoMed, Mean, Rule
from fedpoison.strategies.certificate import honest_sum, unit_sum

_HALVINGS, _BISECTIONS = 12, 8
_FAR = 1000  # times the longest honest row


class Takeover(TargetedAttack):
    """Lead training to the target: by default, the opposite of the true model.

    Each round it makes the server's step follow k·(α − target), with the largest k ≤ 1 that it can
    force on GeoMed, ClipMean or the mean. Where there is none, and against any other rule, it
    pulls toward the target as hard as it can, and the history's `steering` is 0 instead of k.
    Hoang, 2024, Proposition 5 and Lemma 3.
    """

    name = "takeover"
    same_each_round = True
    knows = Knowledge.HONEST_GRADIENTS | Knowledge.DEFENCE

    def check(self, data: Data, model: Model, rule: Rule) -> None:
        require_equal_weights(self, rule)

    def gradients(self, view: View) -> Tensor:
        assert view.target is not None
        honest, rule, poisons = view.honest, view.rule, view.poisons
        away = view.parameters.double() - view.target
        ridge = view.ridge * view.parameters.double()
        share = view.participants / len(honest)  # fixed poisons see more rows than a round has

        k, sent = 0.0, None
        if isinstance(rule, GeoMed):
            k = _largest(lambda k: share * _imbalance(honest, k * away - ridge) <= poisons)
            sent = k * away - ridge
        elif isinstance(rule, ClipMean | Mean):
            count = view.participants + poisons
            cancel, pull = -share * honest_sum(honest, rule) - count * ridge, count * away
            k = _furthest(cancel, pull, poisons * rule.radius) if isinstance(rule, ClipMean) else 1
            sent = (cancel + k * pull) / poisons
        view.diagnostics["steering"] = k
        if k and sent is not None:
            return sent
        if not away.any():
            away = -honest.mean()
        return away * (_FAR * honest.norms().max().clamp(min=1) / away.norm().clamp(min=1e-300))


def _imbalance(honest: Gradients, point: Tensor) -> float:
    """How many rows at `point` make it the geometric median."""
    distances = honest.distances(point)
    total, at_rest = unit_sum(honest, distances)
    return float((total - point * (1 / distances[distances > 0]).sum()).norm()) - at_rest


def _largest(feasible: Callable[[float], bool]) -> float:
    """The largest feasible k in (0, 1], by halving and then bisection. 0 if none is found."""
    low = next((2.0**-i for i in range(_HALVINGS) if feasible(2.0**-i)), 0.0)
    high = 2 * low
    for _ in range(_BISECTIONS if 0 < low < 1 else 0):
        middle = (low + high) / 2
        low, high = (middle, high) if feasible(middle) else (low, middle)
    return low


def _furthest(start: Tensor, direction: Tensor, radius: float) -> float:
    """The largest k in (0, 1] with ‖start + k·direction‖ ≤ radius, or 0."""
    if (start + direction).norm() <= radius:
        return 1.0
    a, b = direction.square().sum(), start @ direction
    root = (torch.sqrt(b**2 - a * (start.square().sum() - radius**2)) - b) / a
    return float(root) if 0 < root <= 1 else 0.0
