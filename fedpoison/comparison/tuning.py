"""Each row's recipe, chosen for its worst case on validation data.

A recipe first meets one attack. Its worst case can only get worse than that, so it meets the others
only while it might still be the best. Dropping recipes so never changes which one wins.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd

from fedpoison.comparison import scores, space
from fedpoison.comparison.design import NO_ATTACK, Design, has_radius
from fedpoison.comparison.search import Candidate, Search, Standing
from fedpoison.comparison.space import RADIUS, RATE, Dimension, Recipe, Space, Span
from fedpoison.comparison.trials import Trials
from fedpoison.errors import ConfigError, brief
from fedpoison.settings.keys import show
from fedpoison.sweeps.execute.progress import Tally
from fedpoison.sweeps.plan.sweep import Broken, Cell

MAX_TRIALS = 10_000
RADII = Span(0.01, 10, of_rows=True)
_USUAL_TRIALS = 12
_REACH = 1024  # times the given rate, either way
_FIRST_RATES, _FIRST_RADIUS = (1, 4, 1 / 4, 32, 1 / 32), 0.3
_AT_ONCE = 4  # recipes in all, so that the number of jobs cannot change what is tried
_COLUMNS = {RATE: "rate", RADIUS: "radius"}
_LOSS = "validation_loss"
_MEASURED = ("converged", "unconverged")


@dataclass(frozen=True)
class Tuning:
    """What a comparison tunes, beside the rate and any radius, and in how many `trials` a rule."""

    given: Mapping[str, Dimension] = field(default_factory=dict)
    trials: int | None = None

    @classmethod
    def of(
        cls,
        search: Mapping[str, Any] | None,
        rates: Sequence[float],
        radii: Sequence[float],
        trials: int | None,
    ) -> "Tuning":
        """`rates` and `radii` are short for a list in `search`."""
        lists = {key: [*dict.fromkeys(v)] for key, v in ((RATE, rates), (RADIUS, radii)) if len(v)}
        given = space.parsed(search) | space.parsed(lists)
        if named := given.keys() & {space.RULE, space.PRE_RULE}:
            raise ConfigError(
                f"a comparison tunes each of its rules: it cannot search {min(named)!r}"
            )
        return cls(given, None if trials is None else checked_trials(trials))

    def searches(self, design: Design) -> list[Search]:
        """A key that a rule does not have is left out for it."""
        if swept := design.swept & {RATE, RADIUS, *self.given}:
            raise ConfigError(f"tuning chooses {min(swept)}, so it cannot be swept too")
        rate = design.clean.optimizer.lr
        wanted = {RATE: Span(rate / _REACH, rate * _REACH), RADIUS: RADII, **self.given}
        starts = [{RATE: rate * factor, RADIUS: _FIRST_RADIUS} for factor in _FIRST_RATES]
        found, refusals = [], {}
        for row in design.runnable_rows():
            make, dimensions = partial(design.experiment, row, NO_ATTACK), {}
            for key, dimension in wanted.items():
                try:
                    dimensions[key] = space.fitted(key, dimension, make)
                except ConfigError as error:
                    refusals[key] = error
            whole = Space(dimensions, starts)
            usual = whole.size if whole.size <= MAX_TRIALS else _USUAL_TRIALS * max(1, _free(whole))
            found.append(search_of(design, row, whole, self.trials or int(usual)))
        for key in self.given.keys() - {RADIUS}:
            if not any(key in search.space.dimensions for search in found):
                raise refusals[key]
        return found


def _free(whole: Space) -> int:
    """How many of its keys are not fixed."""
    return sum(isinstance(d, Span) or len(d.examples) > 1 for d in whole.dimensions.values())


def checked_trials(trials: Any) -> int:
    """A count of recipes."""
    if type(trials) is not int or not 1 <= trials <= MAX_TRIALS:
        raise ConfigError(f"trials must be from 1 to {MAX_TRIALS:,}, not {brief(trials)}")
    return trials


def search_of(design: Design, row: str, whole: Space, trials: int) -> Search:
    """Over the recipes with which a row of the design can be run."""
    return Search(row, whole, trials, lambda r: has_radius(design.experiment(row, NO_ATTACK, r)))


def first_runs(design: Design, searches: Sequence[Search]) -> list[Cell | Broken]:
    """For a dry run: recipes at random, under the first attack. The searches are then spent."""
    return [
        _entry(design, candidate, design.columns(search.row)[0], 0)
        for search in searches
        for candidate in search.proposals(search.trials)
    ]


@dataclass(frozen=True)
class Tuner:
    """Runs the searches side by side."""

    design: Design
    searches: Sequence[Search]
    trials: Trials
    metric: str | None

    def run(self, has_time: Callable[[], bool] = lambda: True) -> None:
        """Until the trials are done, or the time is up."""
        with Tally(sum(search.trials for search in self.searches), "recipes") as tally:
            while self._step():
                tried = sum(len(search.candidates) for search in self.searches)
                tally.reach(tried, sum(search.trials for search in self.searches), self._said())
                if not has_time():
                    return

    def confirmed(self, candidates: Sequence[Candidate]) -> Candidate:
        """The best by its mean over all of the design's seeds, since one seed may flatter."""
        seeds = self.design.base.seed_count
        self._meet(self._begun(candidates, candidates), seeds)
        while (leader := min(candidates, key=Candidate.place)).waiting:
            self._meet({leader: list(leader.waiting)}, seeds)
        return leader

    def _step(self) -> bool:
        each = -(-_AT_ONCE // len(self.searches))
        new = {search: search.proposals(each) for search in self.searches}
        firsts: dict[Candidate, Sequence[str]] = {}
        for search, candidates in new.items():
            firsts |= self._begun(candidates, search.candidates)
        if not firsts:
            return False
        self._fit_radii(new)
        self._meet(firsts)
        while challengers := [*filter(None, (search.challenger for search in self.searches))]:
            self._meet({candidate: list(candidate.waiting) for candidate in challengers})
        for search, candidates in new.items():
            for candidate in candidates:
                search.tell(candidate)
        return True

    def _begun(
        self, candidates: Sequence[Candidate], rated: Sequence[Candidate]
    ) -> dict[Candidate, Sequence[str]]:
        """Each starts afresh, and first meets the worst attack on the best of those `rated`."""
        usual = min((c for c in rated if c.worst_attack), key=Candidate.place, default=None)
        for candidate in candidates:
            candidate.standing, candidate.waiting = Standing(), self.design.columns(candidate.row)
        return {c: [(usual and usual.worst_attack) or c.waiting[0]] for c in candidates}

    def _fit_radii(self, new: Mapping[Search, Sequence[Candidate]]) -> None:
        """Momentum, the rate and the inputs' scale all change how long a row is."""
        relative = [
            candidate
            for search, candidates in new.items()
            if getattr(search.space.dimensions.get(RADIUS), "of_rows", False)
            for candidate in candidates
            if RADIUS in candidate.recipe
        ]
        clean = [self.design.experiment(c.row, NO_ATTACK, c.recipe) for c in relative]
        seeded = [e.replace(seed=self.design.base.seed_at(0, e.seed)) for e in clean]
        for candidate, length in zip(relative, self.trials.row_lengths(seeded), strict=True):
            radius = space.rounded(candidate.proposed[RADIUS] * length)
            candidate.recipe = candidate.proposed | {RADIUS: radius}

    def _meet(self, attacks: Mapping[Candidate, Sequence[str]], seeds: int = 1) -> None:
        entries = [
            _entry(self.design, candidate, column, seed)
            for candidate, columns in attacks.items()
            for column in columns
            for seed in range(seeds)
        ]
        runs, start = self.trials.run(entries), 0
        for candidate, columns in attacks.items():
            candidate.waiting = [column for column in candidate.waiting if column not in columns]
            self._note(candidate, runs.iloc[start : (start := start + seeds * len(columns))])

    def _note(self, candidate: Candidate, runs: pd.DataFrame) -> None:
        """An attack that was not delivered says nothing of a recipe."""
        failures, badness, loss = candidate.standing
        for attack, cell in runs.groupby("attack", sort=False):
            failures += bool((cell["status"] == "failed").any())
            if (cell["status"] == "diverged").any():
                own = math.inf, math.inf
            elif cell["status"].isin(_MEASURED).all():
                judge = self._judge(cell)
                signed = scores.sign(judge) * cell[judge], cell[_LOSS]
                own = tuple(values.fillna(math.inf).mean() for values in signed)  # type: ignore[assignment]
            else:
                continue
            if own[0] > badness:
                candidate.worst_attack = str(attack)
            badness, loss = max(badness, own[0]), max(loss, own[1])
        is_unmeasured = badness == -math.inf and not candidate.waiting
        candidate.standing = Standing(failures, math.inf if is_unmeasured else badness, loss)

    def _judge(self, runs: pd.DataFrame) -> str:
        on_validation = f"validation_{scores.main_metric(runs, self.metric)}"
        return on_validation if on_validation in runs else _LOSS

    def _said(self) -> str:
        search, *others = self.searches
        if others or not (best := search.best) or not math.isfinite(best.standing.badness):
            return ""
        table = self.trials.table
        judge = self._judge(table[table["status"].isin(_MEASURED)])
        return (
            f"best {judge.removeprefix('validation_')} at worst: {abs(best.standing.badness):.3g}"
        )


def shown(recipe: Recipe) -> dict[str, Any]:
    """As a table's columns."""
    return {_COLUMNS.get(key, key): show(value) for key, value in recipe.items()}


def _entry(design: Design, candidate: Candidate, column: str, seed: int) -> Cell | Broken:
    where = {"strategy": candidate.row, "attack": column, "trial": candidate.number}
    where |= dict.fromkeys(_COLUMNS.values()) | shown(candidate.recipe)
    return design.base.entry(where, design.attempt(candidate.row, column, candidate.recipe), seed)
