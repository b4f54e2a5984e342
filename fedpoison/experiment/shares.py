"""`poisons` as a share of the participants."""

import math
from fractions import Fraction
from typing import Annotated, Any

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from fedpoison.errors import ConfigError
from fedpoison.population.plan import Population
from fedpoison.settings import Count
from fedpoison.settings.values import percent


class Share(int):
    """It stands in for the count until the other settings are known."""

    typed: str
    share: Fraction

    def count(self, population: Population) -> int:
        """Of a round's participants, or of all where the attackers are sampled or compromised."""
        of_all = population.sources and (population.compromised or population.draws_attackers)
        others = population.sources if of_all and population.sources else population.honest_rows
        if self.share >= 1:
            raise ConfigError(f"poisons = {self.typed!r} leaves no honest source")
        exact = others * self.share / (1 if population.compromised else 1 - self.share)
        count = math.floor(exact + Fraction(1, 2))
        if self.share and not count:
            raise ConfigError(
                f"poisons = {self.typed!r} is {float(exact):.2g} attackers beside {others:,} "
                "participants, which rounds to none"
            )
        if population.compromised and count >= others:
            raise ConfigError(f"poisons = {self.typed!r} leaves none of {others:,} sources honest")
        return count


def _count_or_share(given: Any, as_count: ValidatorFunctionWrapHandler) -> int:
    if (share := percent(given)) is not None:
        made = Share()
        made.typed, made.share = given, share
        return made
    if (isinstance(given, str) and "%" in given) or (isinstance(given, float) and 0 < given < 1):
        raise ValueError(f"give a count, or a share such as '20%' or '2.5%', not {given!r}")
    return as_count(given)


CountOrShare = Annotated[Count, WrapValidator(_count_or_share)]
