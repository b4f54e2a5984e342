from fractions import Fraction
from itertools import accumulate
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from fedpoison.clients.attack import Attack
from fedpoison.errors import ConfigError, brief
from fedpoison.settings import Positive


def _attacks(specs: Any) -> tuple[Attack, ...]:
    if not isinstance(specs, list | tuple) or not specs:
        raise ConfigError(f"mixed needs a list of attacks, such as [ipm, alie], not {brief(specs)}")
    return tuple(map(Attack.resolve, specs))


class Mixed(Attack):
    """Groups of attackers that do not collude, each with one of the `attacks`.

    Their sizes are in proportion to the `shares`, and equal by default.
    """

    name = "mixed"
    attacks: Annotated[tuple[Attack, ...], BeforeValidator(_attacks)]
    shares: tuple[Positive, ...] | None = None

    @model_validator(mode="after")
    def _a_share_for_each(self) -> Self:
        if self.shares is not None and len(self.shares) != len(self.attacks):
            raise ConfigError(
                f"mixed has {len(self.attacks)} attacks, but {len(self.shares)} shares"
            )
        return self

    def groups(self, count: int) -> list[tuple[Attack, range]]:
        """What rounding down leaves goes to the largest remainders, and then to the first."""
        shares = [Fraction(str(share)) for share in self.shares or [1] * len(self.attacks)]
        exact = [count * share / sum(shares) for share in shares]
        sizes = [int(size) for size in exact]
        for place in sorted(range(len(exact)), key=lambda i: -(exact[i] % 1))[: count - sum(sizes)]:
            sizes[place] += 1
        if count and 0 in sizes:
            raise ConfigError(
                f"mixed leaves none of {count} attackers to {self.attacks[sizes.index(0)].title!r}:"
                " give more `poisons`, or other shares"
            )
        return [
            (inner, range(start + places.start, start + places.stop))
            for attack, size, start in zip(
                self.attacks, sizes, accumulate([0, *sizes]), strict=False
            )
            for inner, places in attack.groups(size)
        ]
