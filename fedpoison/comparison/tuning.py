"""Each rule's rate and radius, chosen for its worst case on validation data."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedpoison.comparison import scores
from fedpoison.comparison.design import Choice, Design
from fedpoison.reports import layout
from fedpoison.sweeps.plan.sweep import Broken, Cell

RATE_STEP, RATE_STEPS = 4.0, 5  # so from 1/1,024 to 1,024 times the given rate
RADIUS_STEP, RADIUS_STEPS = 10.0, 4
_LOSS = "validation_loss"


@dataclass(frozen=True)
class Grid:
    """What tuning tries. Where one is empty, it searches by itself."""

    rates: Sequence[float] = ()
    radii: Sequence[float] = ()


@dataclass(frozen=True)
class _Ladder:
    """The `values` that one setting may take, in order, and those that are tried `first`."""

    values: Sequence[float | None]
    first: Sequence[float | None]

    @classmethod
    def of(cls, given: Sequence[float], usual: float, step: float, steps: int) -> "_Ladder":
        if given:
            return cls(sorted(set(given)), list(dict.fromkeys(given)))
        values = [usual * step**power for power in range(-steps, steps + 1)]
        return cls(values, values[steps - 1 : steps + 2])

    def beside(self, value: float | None) -> Sequence[float | None]:
        place = self.values.index(value)
        return self.values[max(0, place - 1) : place + 2]

    def from_middle(self, value: float | None) -> float:
        return abs(self.values.index(value) - (len(self.values) - 1) / 2)

    def is_end(self, value: float | None) -> bool:
        return len(self.values) > 1 and value in (self.values[0], self.values[-1])


class Search:
    """It starts on a small grid, and tries the best point's neighbours until all have been."""

    def __init__(self, design: Design, grid: Grid) -> None:
        self._design = design
        self._rates = _Ladder.of(grid.rates, design.rate, RATE_STEP, RATE_STEPS)
        radii = _Ladder.of(grid.radii, 1.0, RADIUS_STEP, RADIUS_STEPS)
        none = _Ladder([None], [None])
        self._radii = {row: radii if has else none for row, has in design.tunable().items()}
        self._first = {
            row: [Choice(rate, radius) for radius in radii.first for rate in self._rates.first]
            for row, radii in self._radii.items()
        }

    def first_trials(self) -> list[Cell | Broken]:
        """Those that are done whatever they show."""
        return self._design.trials(self._first)

    def run(
        self, train: Callable[[list[Cell | Broken]], pd.DataFrame], metric: str | None
    ) -> dict[str, Choice]:
        """`train` gives the table of some trials."""
        tried: dict[str, list[Choice]] = {row: [] for row in self._first}
        waiting, tables, best = self._first, [], {}
        while any(waiting.values()):
            tables.append(train(self._design.trials(waiting)))
            for row, choices in waiting.items():
                tried[row] += choices
            best = self._best(pd.concat(tables, ignore_index=True), metric)
            waiting = {
                row: [other for other in self._neighbours(row, choice) if other not in tried[row]]
                for row, choice in best.items()
            }
        return best

    def at_an_end(self, choices: Mapping[str, Choice]) -> list[str]:
        """The strategies whose best setting is the last that may be tried."""
        return [
            row
            for row, choice in choices.items()
            if self._rates.is_end(choice.rate) or self._radii[row].is_end(choice.radius)
        ]

    def _neighbours(self, row: str, choice: Choice) -> list[Choice]:
        rates, radii = self._rates.beside(choice.rate), self._radii[row].beside(choice.radius)
        return [Choice(rate, radius) for radius in radii for rate in rates]

    def _best(self, trials: pd.DataFrame, metric: str | None) -> dict[str, Choice]:
        if layout.finished(trials).empty:
            return {}
        main = scores.main_metric(layout.finished(trials), metric)
        judge = f"validation_{main}" if f"validation_{main}" in trials else _LOSS
        standings: dict[str, dict[Choice, tuple[float, ...]]] = {}
        points = [trials["strategy"], trials["rate"], trials["radius"].astype(float).fillna(0)]
        for (row, rate, radius), cells in trials.groupby(points, sort=False):
            if not layout.finished(cells).empty:
                choice = Choice(float(rate), float(radius) or None)
                standings.setdefault(row, {})[choice] = self._standing(row, choice, cells, judge)
        return {row: min(standing, key=standing.__getitem__) for row, standing in standings.items()}

    def _standing(
        self, row: str, choice: Choice, trials: pd.DataFrame, judge: str
    ) -> tuple[float, ...]:
        """Less is better. A tie goes to the lower loss, and then to the plainer setting."""
        finished, failed = layout.finished(trials), (trials["status"] == "failed").sum()
        if (finished["status"] == "diverged").any():
            return failed, math.inf, choice.rate or 0, choice.radius or 0
        worst = (scores.sign(judge) * finished[judge]).fillna(np.inf).max()
        remoteness = self._rates.from_middle(choice.rate)
        remoteness += self._radii[row].from_middle(choice.radius)
        return failed, worst, finished[_LOSS].fillna(np.inf).max(), remoteness
