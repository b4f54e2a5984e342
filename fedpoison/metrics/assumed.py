"""How many attackers the rule expected, and how often it met more."""

import pandas as pd

from fedpoison.metrics.base import RunMetric
from fedpoison.population.plan import Population
from fedpoison.run_setup import Setup


class AssumedF(RunMetric):
    """The f in effect, whether it was given or not."""

    name, place, label, decimals = "f", 80, "attackers assumed, f", 0

    @classmethod
    def why_not(cls, setup: Setup) -> str | None:
        return "the rule has no f" if setup.method.rule._assumed_f is None else None

    @classmethod
    def of_run(cls, history: pd.DataFrame, setup: Setup) -> float | None:
        return setup.method.rule._assumed_f


class RoundsOverF(AssumedF):
    """The rounds in which more than f attackers attacked, so that the rule promised nothing."""

    name, place, label, decimals = "rounds_over_f", 81, "rounds with more than f attackers", 1

    @classmethod
    def of_run(cls, history: pd.DataFrame, setup: Setup) -> float | None:
        if (f := setup.method.rule._assumed_f) is None:
            return None
        return rounds_over(f, setup.population, len(history) - 1)


def rounds_over(f: int, population: Population, rounds: int) -> int:
    """Of the first `rounds`."""
    return sum(count > f for count in population.attackers_by_round(rounds).values())
