"""The rounds in which the attackers attack. In the others, they behave."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import model_validator

from fedpoison.errors import ConfigError, brief
from fedpoison.settings import Settings, Steps, spelling


class AttackRounds(Settings):
    """Every `every`-th round from `first` to `last`, or else those that are `listed`."""

    first: Steps = 1
    last: Steps | None = None
    every: Steps = 1
    listed: tuple[Steps, ...] | None = None

    @classmethod
    def label(cls) -> str:
        return "attack_rounds"

    @classmethod
    def resolve(cls, spec: Any) -> "AttackRounds | None":
        if spec is None or isinstance(spec, cls):
            return spec
        if isinstance(spec, Mapping):
            return cls(**spec)
        if isinstance(spec, list | tuple | range):
            return cls(listed=spec)
        if isinstance(spec, str) and spelling(spec) in ("never", "all"):
            return cls(listed=()) if spelling(spec) == "never" else None
        raise ConfigError(
            "attack_rounds must be a table such as {first = 50, last = 80}, a list of rounds, "
            f"'all' or 'never', not {brief(spec)}"
        )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.listed is not None:
            if (self.first, self.last, self.every) != (1, None, 1):
                raise ConfigError("attack_rounds takes a list, or first, last and every: not both")
            vars(self)["listed"] = tuple(sorted(set(self.listed)))
        elif self.first > (self.last or self.first):
            raise ConfigError(f"attack_rounds: last = {self.last} is before first = {self.first}")
        return self

    def check(self, rounds: int) -> None:
        if (latest := max([self.first, self.last or 1, *(self.listed or ())])) > rounds:
            raise ConfigError(
                f"attack_rounds names round {latest:,}, but the run has rounds 1 to {rounds:,}"
            )

    def of(self, rounds: int) -> Sequence[int]:
        """In a run of so many rounds, in increasing order."""
        if self.listed is not None:
            return self.listed
        return range(self.first, (self.last or rounds) + 1, self.every)
