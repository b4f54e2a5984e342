"""Whether a run's attack ever reached the rule. If not, the rule has survived nothing."""

import pandas as pd

from fedpoison.population.plan import Population
from fedpoison.support.records import ALL_DROPPED, WITHHELD

MEANING = (
    "the attack was not delivered: its rows held NaN or infinity, it had nothing to send, or no "
    "attacker was sampled"
)


def is_undelivered(history: pd.DataFrame, population: Population, *, harmed: bool) -> bool:
    """If no attack round delivered it, or if most lost it to overflow and the rest did no harm."""
    attending = population.attackers_by_round(len(history) - 1)
    if not attending:
        return False
    rounds = history.loc[[round for round, count in attending.items() if count]]
    marks = rounds.reindex(columns=[ALL_DROPPED, WITHHELD]).notna()
    delivered, dropped = (~marks.any(axis=1)).sum(), marks[ALL_DROPPED].sum()
    return not delivered or (dropped > delivered and not harmed)
