"""How many attackers a rule is told to expect, where the user has not said."""

import math
from fractions import Fraction

import numpy as np
from scipy.special import gammaln

from fedpoison.population.plan import Population
from fedpoison.strategies import Rule

RISK = 0.01
"""The chance that any round of a run has more attackers than the default f."""


def rule_in_effect(rule: Rule, population: Population, rounds: int) -> Rule:
    """The rule with its f. One that the rule cannot bear falls as far as the mean count."""
    sampled, poisons = population.sampled, population.poisons
    rule = rule.for_rows(population.rows)
    if population.placed or not (sampled and population.draws_attackers):
        return rule.with_default_f(population.placed or poisons)
    low = math.ceil(sampled * Fraction(poisons, population.total))
    high = max(low, rarely_exceeded(population.total, poisons, sampled, RISK / rounds))
    while low < high:
        middle = (low + high + 1) // 2
        if rule.with_default_f(middle).accepts(sampled):
            low = middle
        else:
            high = middle - 1
    return rule.with_default_f(low)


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
