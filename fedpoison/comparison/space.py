"""The values that a search may give to each key. A recipe is one value for each."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

from pydantic import model_validator

from fedpoison.errors import ConfigError, brief
from fedpoison.settings import Settings, spelling
from fedpoison.settings.keys import canonical, labels

if TYPE_CHECKING:
    from optuna import Trial

Recipe = dict[str, Any]

RATE, RADIUS, RULE, PRE_RULE = "optimizer.lr", "strategy.radius", "strategy", "pre_rule"
_OF_THE_TEST = {  # a search would choose to have no attackers, or an easier task
    *("attack", "attack_rounds", "compromised", "level", "placed", "poison_data", "poisons"),
    *("sample_attackers", "data", "partition", "loss", "seed", "seeds", "validation", "metrics"),
    *("average_last", "evaluate_every"),
}
_NEAR_AN_END = 0.03  # of a range


class Range(Settings):
    """Any number from `low` to `high`. By default it goes by factors if they are 10 times apart."""

    low: float
    high: float
    log: bool | None = None

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ConfigError("a range needs low < high, and with `log` a low above 0")
        return self


@dataclass(frozen=True)
class Span:
    """A range as it is searched. One that is `of_rows` is in lengths of an honest row."""

    low: float
    high: float
    log: bool = True
    whole: bool = False
    of_rows: bool = False

    def suggested(self, trial: "Trial", key: str) -> float:
        if self.whole:
            return trial.suggest_int(key, math.ceil(self.low), math.floor(self.high), log=self.log)
        value = trial.suggest_float(key, self.low, self.high, log=self.log)
        return min(max(rounded(value), self.low), self.high)

    def parameter(self, value: Any) -> float | None:
        """What Optuna calls a value, if it is among these."""
        return value if self.low <= value <= self.high else None

    def at(self, share: float) -> float:
        """The value so far from `low` to `high`."""
        low, high = self.low, self.high
        value = low * (high / low) ** share if self.log else low + share * (high - low)
        return round(value) if self.whole else value

    def is_end(self, value: float) -> bool:
        return not self.at(_NEAR_AN_END) < value < self.at(1 - _NEAR_AN_END)

    @property
    def examples(self) -> Sequence[Any]:
        return [self.at(0.4321)]


@dataclass(frozen=True)
class Choices:
    """One of some values. With only one, the key is fixed."""

    examples: Sequence[Any]

    def suggested(self, trial: "Trial", key: str) -> Any:
        place: Any = trial.suggest_categorical(key, range(len(self.examples)))
        return self.examples[place]

    def parameter(self, value: Any) -> int | None:
        return next((i for i, own in enumerate(self.examples) if own == value), None)

    def is_end(self, value: Any) -> bool:
        values = self.examples
        are_numbers = all(isinstance(v, Real) and not isinstance(v, bool) for v in values)
        return are_numbers and len(values) > 2 and value in (min(values) or None, max(values))


Dimension = Span | Choices


@dataclass(frozen=True)
class Space:
    """The `starts` are tried first. Where one lacks a key, the search chooses its value."""

    dimensions: Mapping[str, Dimension]
    starts: Sequence[Recipe] = ()

    @property
    def size(self) -> float:
        """How many recipes it has."""
        each = self.dimensions.values()
        return math.prod(len(d.examples) if isinstance(d, Choices) else math.inf for d in each)

    def first_parameters(self, trials: int) -> list[dict[str, Any]]:
        """For Optuna: the starts, and then every recipe if there are trials enough."""
        found = [
            {k: d.parameter(start[k]) for k, d in self.dimensions.items() if k in start}
            for start in self.starts
        ]
        if self.size <= trials:
            places = (range(len(d.examples)) for d in self.dimensions.values())
            found = [dict(zip(self.dimensions, each, strict=True)) for each in product(*places)]
        return [{k: v for k, v in given.items() if v is not None} for given in found]

    def at_an_end(self, recipe: Recipe) -> list[str]:
        """The keys whose value is about the last that may be tried."""
        return [key for key, value in recipe.items() if self.dimensions[key].is_end(value)]


def parsed(search: Mapping[str, Any] | None) -> dict[str, Dimension]:
    """From each dotted key's one value, list of values, or table of `low` and `high`."""
    if not isinstance(search, Mapping | None):
        raise ConfigError(f"search must be a table of keys and their values, not {brief(search)}")
    found: dict[str, Dimension] = {}
    for typed, given in (search or {}).items():
        if (key := canonical(typed)).partition(".")[0] in _OF_THE_TEST:
            raise ConfigError(f"{key!r} is part of the test, not of a recipe: set it instead")
        if key in found:
            raise ConfigError(f"the search has {key!r} twice")
        if is_range(given):
            span = Range(**given)
            is_wide = 0 < 10 * span.low <= span.high
            found[key] = Span(span.low, span.high, is_wide if span.log is None else span.log)
            continue
        values = list(given) if isinstance(given, list | tuple | range) else [given]
        if not labels(key, values):
            raise ConfigError(f"the search over {key!r} has no values")
        found[key] = Choices(values)
    return found


def is_range(given: Any) -> bool:
    """Whether it is a table with `low` or `high`."""
    return isinstance(given, Mapping) and bool({"low", "high"} & {*map(spelling, given)})


def fitted(key: str, dimension: Dimension, make: Callable[[Recipe], Any]) -> Dimension:
    """With whole numbers, if the key takes no others. `make` raises where no value can be used."""
    ways = (
        [dimension, replace(dimension, whole=True)] if isinstance(dimension, Span) else [dimension]
    )
    refusals = []
    for way in ways:
        for value in way.examples:
            try:
                make({key: value})
            except ConfigError as error:
                refusals.append(error)
            else:
                return way
    raise ConfigError(f"{key!r} cannot be searched: {refusals[0]}")


def rounded(value: float) -> float:
    """To two digits, which are all that a search can tell apart."""
    return float(f"{value:.2g}")
