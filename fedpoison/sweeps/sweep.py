"""A grid of experiments."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from fedpoison.errors import ConfigError
from fedpoison.experiment import Experiment
from fedpoison.sweeps.keys import assign, canonical, show

MAX_RUNS = 100_000


@dataclass(frozen=True)
class Cell:
    """One run of a sweep, and its row's first columns in the results."""

    coordinates: dict[str, Any]
    experiment: Experiment


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """`settings` are an Experiment's, and each dotted key of `axes` takes each of its values.

    `seeds` is a list, or a count that starts at the settings' seed.
    """

    settings: Mapping[str, Any]
    axes: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    seeds: int | Sequence[int] = 1
    title: str = ""

    def override(self, key: str, value: Any) -> "Sweep":
        """A list makes the key an axis. Any other value fixes it."""
        key = canonical(key).removeprefix("sweep.")
        if key == "seeds" or (key == "seed" and isinstance(value, list)):
            return replace(self, seeds=value)
        if isinstance(value, list):
            return replace(self, axes={**self.axes, key: value})
        if key in self.axes or key.partition(".")[0] in self.axes:  # else the axis would undo it
            return replace(self, axes={**self.axes, key: [value]})
        return replace(self, settings=assign(self.settings, key, value))

    def cells(self) -> list[Cell]:
        """Every run, checked. Seeds vary slowest, so that neighbours share their data."""
        for key, values in self.axes.items():
            if not len(values):
                raise ConfigError(f"the sweep over {key!r} has no values")
        runs = self._seed_count() * math.prod(map(len, self.axes.values()))
        if runs > MAX_RUNS:
            raise ConfigError(f"this sweep has {runs:,} runs, and the limit is {MAX_RUNS:,}")

        points = [dict(zip(self.axes, v, strict=True)) for v in product(*self.axes.values())]
        firsts = [(point, self._experiment(point)) for point in points]
        cells = []
        for index in range(self._seed_count()):
            for point, first in firsts:
                seed = first.seed + index if isinstance(self.seeds, int) else self.seeds[index]
                experiment = first.replace(seed=seed)
                panel = {"panel": self.title} if self.title else {}
                shown = {key: show(value) for key, value in point.items()}
                cells.append(Cell({**panel, **shown, "seed": experiment.seed}, experiment))
        return cells

    def _seed_count(self) -> int:
        count = len(self.seeds) if isinstance(self.seeds, list | tuple | range) else self.seeds
        if type(count) is not int or count < 1:
            raise ConfigError(f"seeds must be a positive count or a list, not {self.seeds!r}")
        return count

    def _experiment(self, point: Mapping[str, Any]) -> Experiment:
        settings = self.settings
        for key in sorted(point, key=lambda key: key.count(".")):
            settings = assign(settings, key, point[key])
        return Experiment(**settings)
