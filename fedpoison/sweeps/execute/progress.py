"""A progress bar whose time left allows for runs of very different sizes."""

import math
from collections.abc import Mapping
from typing import Self

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from fedpoison.experiment import Experiment
from fedpoison.sweeps.plan.sweep import Cell

_ROUND_OVERHEAD = 500_000  # in gradient entries, which a round handles at about 1 ns each


class _Shown:
    """On stderr, while it is entered."""

    def __init__(self, label: str, total: float, *, shown: bool = True) -> None:
        self._progress = Progress(
            "{task.description}",
            BarColumn(),
            TimeElapsedColumn(),
            "spent,",
            TimeRemainingColumn(),
            "left",
            console=Console(stderr=True, quiet=not shown),
            speed_estimate_period=3600,
            disable=not shown,
        )
        self._task = self._progress.add_task(label, total=total)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()


class Tally(_Shown):
    """Of things that each take about as long."""

    def __init__(self, total: int, what: str) -> None:
        super().__init__(f"0/{total} {what}", total)
        self._what = what

    def reach(self, count: int, total: int, remark: str) -> None:
        label = escape(", ".join(filter(None, [f"{count}/{total} {self._what}", remark])))
        self._progress.update(self._task, completed=count, total=total, description=label)


class Bar(_Shown):
    """Of runs."""

    def __init__(
        self, cells: Mapping[str, Cell], *, stored: int = 0, what: str = "runs", shown: bool = True
    ) -> None:
        runs = {key: cell.experiment for key, cell in cells.items()}
        self._rounds = {key: cell.rounds for key, cell in cells.items()}
        self._costs = {key: round_cost(experiment) for key, experiment in runs.items()}
        self._reached = dict.fromkeys(runs, 0)
        self._done, self._stored, self._what = 0, stored, what
        work = sum(self._rounds[key] * self._costs[key] for key in runs)
        super().__init__(self._label(), work, shown=shown)

    def reach(self, key: str, round: int) -> None:
        rounds, self._reached[key] = round - self._reached[key], round
        if rounds:
            self._done += round == self._rounds[key]
            advance = rounds * self._costs[key]
            self._progress.update(self._task, advance=advance, description=self._label())

    def _label(self) -> str:
        stored = f" ({self._stored} more are stored)" if self._stored else ""
        return f"{self._done}/{len(self._rounds)} {self._what}{stored}"


def round_cost(e: Experiment) -> int:
    """Roughly, in gradient entries."""
    tokens = data_used(e) * math.prod(e.data.label_shape)
    return _ROUND_OVERHEAD + tokens * e.task.dim


def data_used(e: Experiment) -> int:
    """In one round's honest training."""
    sources = (e.sampled or e.sources or 1) * (2 if e.method.algorithm.personalises else 1)
    each = e.population.honest_data // (e.sources or 1)
    if e.local and e.local.epochs:
        return e.local.epochs * sources * each
    steps = e.local.steps_for(each, e.batch) if e.local else e.local_steps
    return steps * sources * min(each, e.batch or each)
