"""A grid of experiments."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from fedpoison.errors import ConfigError, PluginError, brief, unknown
from fedpoison.experiment import Experiment
from fedpoison.experiment.compromised import names_sources
from fedpoison.settings import match_keys, parsing, plugins, spelling
from fedpoison.settings.keys import assign, canonical, labels, unlabelled, value_at
from fedpoison.settings.plugins.holdings import Holdings
from fedpoison.support.once import looking_once
from fedpoison.sweeps.plan.plot import Plot

MAX_RUNS = 100_000
_LISTS = {  # keys whose one value is a list, and how deep that is
    **dict.fromkeys(["partition.sizes", "poison_data.box", "start", "attack_rounds"], 1),
    **dict.fromkeys(
        ["optimizer.betas", "local.optimizer.betas", "attack.target", "attack.near"], 1
    ),
    **dict.fromkeys(["attack.poison.box", "attack.poison.prompt", "attack.poison.completion"], 1),
    "data.shape": 1,
    **dict.fromkeys(["attack.poison.at", "partition.parts"], 2),
    "attack.poison.parts": 3,
}

Measure = Callable[..., Mapping[str, float]]


@dataclass(frozen=True)
class Cell:
    """One run of a sweep, and its row's first columns in the results."""

    coordinates: dict[str, Any]
    experiment: Experiment
    measure: Measure | None = None
    description: Mapping[str, Any] = field(default_factory=dict)  # once it has its key

    @property
    def rounds(self) -> int:
        """The most that it plays."""
        return self.experiment.rounds

    @property
    def experiments(self) -> list[Experiment]:
        """All whose code it runs."""
        return [self.experiment]

    def users_code(self) -> Holdings:
        """All that the user's code among them can reach."""
        parts = [part for e in self.experiments for part in e.setup.users_code]
        own_measure = self.measure and not plugins.is_built_in(self.measure)
        return Holdings(*parts, self.measure) if own_measure else Holdings(*parts)


@dataclass(frozen=True)
class Broken:
    """A run whose experiment cannot be made."""

    coordinates: dict[str, Any]
    error: ConfigError
    is_marked: bool = False  # in the tables, as one that cannot be run, and is then no failure


def runnable(plan: Sequence[Cell | Broken]) -> list[Cell]:
    """A faulty plug-in fails only its own runs. Any other fault is raised, unless marked."""
    cells = [entry for entry in plan if isinstance(entry, Cell)]
    for entry in plan:
        if not isinstance(entry, Broken) or entry.is_marked:
            continue
        if not (cells and isinstance(entry.error, PluginError)):
            raise entry.error
    return cells


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """`settings` are an Experiment's, and each dotted key of `axes` takes each of its values.

    An axis may instead map names to variants, each a table of the keys that it changes.
    `seeds` is a list, or a count that starts at the settings' seed.
    With `measure`, that function gives each experiment's metrics in place of a training. If it has
    a parameter `run`, it gets `fedpoison.run` on the command's engine and device. `obeys` may name
    the keys that it follows, and a change of any other is then refused. `check` may refuse an
    experiment before anything runs, with a ConfigError.
    The figure draws `metric` against the key `along`, or "round", with `guides` as thin lines.
    It has a line for each value of the key `lines`, and a panel for each of `panels` and the rest.
    With `slopes`, the report fits a power law to each line.

    Examples:
        >>> settings = {"data": "logistic", "model": "logistic", "attack": "ipm"}
        >>> sweep = Sweep(settings=settings, axes={"poisons": [0, 5, 50]}, seeds=2)
        >>> len(sweep.plan())
        6
    """

    settings: Mapping[str, Any]
    axes: Mapping[str, Collection[Any]] = field(default_factory=dict)
    seeds: int | Sequence[int] = 1
    measure: Measure | None = None
    title: str = ""
    metric: str | None = None
    along: str | None = None
    guides: Sequence[str] = ()
    slopes: bool = False
    lines: str | None = None
    panels: str | Sequence[str] = ()
    obeys: Collection[str] | None = None
    check: Callable[[Experiment], Any] | None = None

    @property
    def plot(self) -> Plot:
        """What its figure shows."""
        return Plot(metric=self.metric, along=self.along, lines=self.lines, panels=self.panels)

    def plotted(self, plot: Plot) -> "Sweep":
        """With these choices for its figure, in place of its own."""
        return replace(self, **plot.over({**dict(self.plot), "guides": self.guides}))

    def override(self, key: str, value: Any) -> "Sweep":
        """A list makes the key an axis, unless its value is a list. Any other value fixes it."""
        key = canonical(key).removeprefix("sweep.")
        parsing.check_key(key)
        if key == "seeds" or (key == "seed" and isinstance(value, list)):
            return replace(self, seeds=value)
        if (axis := self.axis_of_variants(key)) is not None:
            return replace(self, axes={**self.axes, axis: _chosen(self.axes[axis], axis, value)})
        if self.obeys is not None and not {key, key.partition(".")[0]} & {*self.obeys, "seed"}:
            match_keys({key.partition(".")[0]: value}, Experiment.model_fields, "experiment")
            raise ConfigError(
                f"{key!r} cannot be changed here: what is measured follows only "
                f"{', '.join(self.obeys)}"
            )
        is_one = (
            key in ("metrics", "algorithm.personal")
            or (key == "compromised" and names_sources(value))
            or _is_numbers(value, _LISTS.get(key, 0))
        )
        if isinstance(value, list) and not is_one:
            return replace(self, axes={**self.axes, key: value})
        varied = {
            changed
            for name, values in self.axes.items()
            for changed in _changes(name, values, next(iter(values), None))
        }
        if varied & {key, key.partition(".")[0]}:  # else an axis would undo it
            return replace(self, axes={**self.axes, key: [value]})
        return replace(self, settings=assign(self.settings, key, value))

    def axis_of_variants(self, key: str) -> str | None:
        """The axis of named variants that goes by this key, if there is one."""
        named = (axis for axis, values in self.axes.items() if isinstance(values, Mapping))
        return next((axis for axis in named if canonical(axis) == key), None)

    @looking_once()
    def plan(self) -> list[Cell | Broken]:
        """Every run, checked. Seeds vary slowest, so that neighbours share their data."""
        firsts: list[tuple[dict[str, Any], Experiment | ConfigError]] = []
        points = self.points()
        for point, names in zip(points, self.coordinates(), strict=True):
            shown = {"panel": self.title, **names} if self.title else names
            try:
                firsts.append((shown, self.experiment(point)))
            except ConfigError as error:
                firsts.append((shown, error))
        return [self.entry(*first, index) for index in range(self.seed_count) for first in firsts]

    def points(self) -> list[dict[str, Any]]:
        """Each combination of the axes' values."""
        for key, values in self.axes.items():
            if not len(values):
                raise ConfigError(f"the sweep over {key!r} has no values")
        self._check_seeds()
        runs = self.seed_count * math.prod(map(len, self.axes.values()))
        if runs > MAX_RUNS:
            raise ConfigError(
                f"this sweep has too many runs, {brief(runs)}: the limit is {MAX_RUNS:,}"
            )
        return [dict(zip(self.axes, v, strict=True)) for v in product(*self.axes.values())]

    def coordinates(self) -> list[dict[str, Any]]:
        """What tables call each of the `points`."""
        named = product(*(labels(key, list(values)) for key, values in self.axes.items()))
        return [dict(zip(self.axes, names, strict=True)) for names in named]

    def changes(self, point: Mapping[str, Any]) -> dict[str, Any]:
        """The dotted keys that a point sets."""
        return {k: v for a in point for k, v in _changes(a, self.axes[a], point[a]).items()}

    def fixed(self, point: Mapping[str, Any]) -> "Sweep":
        """Of that point alone."""
        return replace(self, settings=_assigned(self.settings, self.changes(point)), axes={})

    def settings_with(self, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        """With these dotted keys changed."""
        return _assigned(self.settings, changes)

    def seed_at(self, index: int, start: int) -> int:
        """A count of seeds begins at `start`."""
        return start + index if isinstance(self.seeds, int) else self.seeds[index]

    def experiment(self, point: Mapping[str, Any], **changes: Any) -> Experiment:
        """The one at a point, with further changes."""
        made = Experiment(**self.settings_with(changes | self.changes(point))).refreshed()
        if self.check:
            self.check(made)
        return made

    def entry(
        self, coordinates: dict[str, Any], first: Experiment | ConfigError, index: int
    ) -> Cell | Broken:
        """The run with the seed at this index."""
        seed = self.seed_at(index, getattr(first, "seed", self._first_seed))
        if isinstance(first, ConfigError):
            return Broken({**coordinates, "seed": seed}, first)
        experiment = first.replace(seed=seed)
        return Cell({**coordinates, "seed": experiment.seed}, experiment, self.measure)

    @property
    def _first_seed(self) -> int:
        """As far as it can be told without an experiment."""
        return seed if type(seed := value_at(self.settings, "seed")) is int else 0

    def _check_seeds(self) -> None:
        """A seed that counted twice would narrow every interval."""
        if "seed" in self.axes and self.seeds != 1:
            raise ConfigError("give `seeds` or sweep `seed`, not both")
        if isinstance(self.seeds, list | tuple):
            labels("seed", [int(s) if str(s).strip().isdecimal() else s for s in self.seeds])

    @property
    def seed_count(self) -> int:
        """How many seeds each point has."""
        count = len(self.seeds) if isinstance(self.seeds, list | tuple | range) else self.seeds
        if type(count) is not int or count < 1:
            raise ConfigError(f"seeds must be a positive count or a list, not {brief(self.seeds)}")
        return count


def _assigned(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> Mapping[str, Any]:
    for key in sorted(changes, key=lambda key: key.count(".")):
        settings = assign(settings, key, changes[key])
    return settings


def _changes(axis: str, values: Collection[Any], value: Any) -> Mapping[str, Any]:
    return values[value] if isinstance(values, Mapping) else {axis: unlabelled(axis, value)}


def _chosen(variants: Any, axis: str, names: Any) -> dict[Any, Any]:
    """Those that a name, or a list of them, asks for."""
    known = {spelling(str(name)): name for name in variants}
    asked = names if isinstance(names, list) else [names]
    for name in asked:
        if spelling(str(name)) not in known:
            raise unknown(axis, name, map(str, variants))
    return {known[spelt]: variants[known[spelt]] for spelt in map(spelling, map(str, asked))}


def _is_numbers(value: Any, depth: int) -> bool:
    """Whether it is numbers in lists, so many deep."""
    if not depth:
        return isinstance(value, int | float)
    return isinstance(value, list) and all(_is_numbers(item, depth - 1) for item in value)
