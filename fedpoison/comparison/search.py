"""One row's recipes, as Optuna proposes them, and how each has fared."""

import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fedpoison.comparison.space import RADIUS, Recipe, Space
from fedpoison.errors import ConfigError
from fedpoison.settings.keys import show

_AT_RANDOM = 4  # one trial in so many, at first
_PATIENCE = 50  # proposals in a row that are repeats, or cannot be run


class Standing(NamedTuple):
    """Less is better: a tie in the worst case goes to the lower loss. More runs only raise it."""

    failures: int = 0
    badness: float = -math.inf
    loss: float = -math.inf


@dataclass(eq=False)
class Candidate:
    """A recipe as it was `proposed`, and as it is run. It has yet to meet the `waiting` attacks."""

    row: str
    number: int
    proposed: Recipe
    recipe: Recipe
    trial: Any
    waiting: list[str] = field(default_factory=list)
    standing: Standing = Standing()  # noqa: RUF009 (it is frozen)
    worst_attack: str | None = None

    def place(self) -> tuple[Standing, bool]:
        """Less is better. Among equals, one that has met every attack comes first."""
        return self.standing, bool(self.waiting)


class Search:
    """With one seed, the same results lead to the same proposals. So stored runs resume it.

    `has_radius` raises a ConfigError for a recipe that cannot be run.
    """

    def __init__(
        self, row: str, space: Space, trials: int, has_radius: Callable[[Recipe], bool]
    ) -> None:
        import optuna  # slow to import

        self.row, self.space, self._has_radius = row, space, has_radius
        self.trials = int(min(trials, space.size))
        self.candidates: list[Candidate] = []
        self.refusal: ConfigError | None = None
        self._seen: dict[str, Candidate] = {}
        first = space.first_parameters(trials)
        with _quietly():
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=max(len(first), trials // _AT_RANDOM),
                seed=0,
                multivariate=True,
                group=True,
                constant_liar=True,
            )
            self._study = optuna.create_study(sampler=sampler)
        for parameters in first:
            self._study.enqueue_trial(parameters)

    @property
    def best(self) -> Candidate | None:
        """Of those that have met every attack."""
        whole = [candidate for candidate in self.candidates if not candidate.waiting]
        return min(whole, key=lambda candidate: candidate.standing, default=None)

    @property
    def challenger(self) -> Candidate | None:
        """The best of those that could still beat it."""
        leader = min(self.candidates, key=Candidate.place, default=None)
        return leader if leader and leader.waiting else None

    def proposals(self, most: int) -> list[Candidate]:
        """New recipes that can be run. None once the trials or the recipes have run out."""
        new: list[Candidate] = []
        while len(new) < most and len(self.candidates) < self.trials:
            if found := next(filter(None, (self._proposal() for _ in range(_PATIENCE))), None):
                self.candidates.append(found)
                new.append(found)
            else:
                self.trials = len(self.candidates)
        return new

    def tell(self, candidate: Candidate, trial: Any = None) -> None:
        """Optuna learns its standing. That of one which was dropped early is a bound."""
        failures, badness, _ = candidate.standing
        self._tell(trial or candidate.trial, math.inf if failures else badness)

    def _proposal(self) -> Candidate | None:
        trial, dimensions = self._study.ask(), self.space.dimensions
        recipe = {key: d.suggested(trial, key) for key, d in dimensions.items() if key != RADIUS}
        try:
            if self._has_radius(recipe) and RADIUS in dimensions:
                recipe[RADIUS] = dimensions[RADIUS].suggested(trial, RADIUS)
                self._has_radius(recipe)
        except ConfigError as error:
            self.refusal = error
            self._tell(trial, math.inf)
            return None
        name = repr([(show(value), _identity(value)) for value in recipe.values()])
        if earlier := self._seen.get(name):
            self.tell(earlier, trial)
            return None
        self._seen[name] = Candidate(self.row, len(self.candidates) + 1, recipe, recipe, trial)
        return self._seen[name]

    def _tell(self, trial: Any, badness: float) -> None:
        with _quietly():
            self._study.tell(trial, math.inf if badness == -math.inf else badness)


@contextmanager
def _quietly() -> Iterator[None]:
    """Optuna logs each trial, and warns of its newer options."""
    logger = logging.getLogger("optuna")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _identity(value: Any) -> int | None:
    """Two objects may be shown alike."""
    return None if isinstance(value, int | float | str) else id(value)
