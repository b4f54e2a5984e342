"""How many attackers a rule is told to expect, where the user has not said."""

import math
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import gammaln

from fedpoison.strategies import Rule

if TYPE_CHECKING:
    from fedpoison.experiment import Experiment

RISK = 0.01
"""The chance that any round of a run has more attackers than the default f."""


def rule_in_effect(e: "Experiment") -> Rule:
    """The strategy with its f. One that the rule cannot bear falls as far as the mean count."""
    if e.placed or not (e.sampled and e.draws_attackers):
        return e.strategy.assuming(e.placed or e.poisons)
    low = math.ceil(e.sampled * Fraction(e.poisons, e.participants))
    high = max(low, rarely_exceeded(e.participants, e.poisons, e.sampled, RISK / e.rounds))
    while low < high:
        middle = (low + high + 1) // 2
        if e.strategy.assuming(middle).accepts(e.sampled):
            low = middle
        else:
            high = middle - 1
    return e.strategy.assuming(low)


def rarely_exceeded(participants: int, attackers: int, sampled: int, chance: float) -> int:
    """The least count of attackers that a sample exceeds with at most this chance."""
    honest = participants - attackers
    counts = np.arange(max(0, sampled - honest), min(attackers, sampled) + 1)
    ways = _log_choices(attackers, counts) + _log_choices(honest, sampled - counts)
    chances = np.exp(ways - _log_choices(participants, np.array(sampled)))
    at_least = chances[::-1].cumsum()[::-1]
    return int(counts[at_least > chance][-1])


def _log_choices(n: int, k: np.ndarray) -> np.ndarray:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
