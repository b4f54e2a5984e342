"""Which runs a comparison needs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

from fedpoison.clients import Benign
from fedpoison.comparison.space import PRE_RULE, RADIUS, RULE, Recipe
from fedpoison.comparison.suites import spelt_out
from fedpoison.errors import ConfigError, TooFewRows, unknown
from fedpoison.experiment import Experiment
from fedpoison.settings import chain_of, parsing
from fedpoison.settings.keys import assign, canonical, label_of, labels, show, unlabelled, value_at
from fedpoison.strategies import Mean, Rule
from fedpoison.sweeps.plan.plot import Plot
from fedpoison.sweeps.plan.sweep import Broken, Cell, Sweep

CEILING, NO_ATTACK, WORST = "clean mean", "none", "worst case"
UNPOISONED = "no attack"  # as a strategy: the ceiling's model, tested with each attack's trigger

Keys = str | Sequence[str]

_TRIAL_EVALUATIONS = 10  # so that two are in the last fifth


class Design:
    """A row for each strategy and a column for each attack, over a `base` with no axes."""

    def __init__(
        self,
        base: Sweep,
        strategies: Sequence[Any],
        attacks: Sequence[Any],
        point: Mapping[str, Any],
    ) -> None:
        """A `point` of further axes may set a parameter of every strategy, or of every attack."""
        self._point = {k: v for k, v in point.items() if k.startswith(("strategy.", "attack."))}
        attacks = [attack for attack in attacks if not _is_none(attack)]
        self.base, self.swept, self._rows = base, set(point), _named("strategy", strategies)
        _named("attack", attacks)
        replace(base, axes={"strategy": strategies, "attack": attacks}).points()  # within the limit
        # The shared settings are checked first, so that a fault of theirs is told once.
        self.clean = base.experiment({}, strategy=Mean(), attack=Benign())
        if not self.clean.poisons:
            raise ConfigError(
                "a comparison needs attackers: set `poisons`, and never to 0, since each board has "
                "its column with no attack"
            )
        self.suite = spelt_out(attacks, self.clean)
        self.attacks = _named("attack", self.suite.attacks)
        replace(base, axes={"strategy": strategies, "attack": self.suite.attacks}).points()
        self._fixed: Recipe = {"diagnostics": self.clean.diagnostics is not False}

    def with_validation(self) -> "Design":
        """A tenth of the data, unless the settings hold some out."""
        held_out = self.clean.validation or -(-self.clean.data.count // 10)
        return self.on(self.base.override("validation", held_out))

    def for_trials(self) -> "Design":
        """It notes no more of a run than a search reads."""
        design, clean = self.with_validation(), self.clean
        design._fixed = {"diagnostics": False, "trace": False}
        if not clean.evaluate_every and clean.average_last == 1:
            design._fixed["evaluate_every"] = max(1, clean.rounds // _TRIAL_EVALUATIONS)
        return design

    def on(self, base: Sweep) -> "Design":
        """With other shared settings, or other seeds."""
        other = copy(self)
        other.base, other.clean = base, base.experiment({}, strategy=Mean(), attack=Benign())
        return other

    def columns(self, row: str) -> list[str]:
        """The attacks that a row meets, and last none."""
        return [NO_ATTACK] if row == CEILING else [*self.attacks, NO_ATTACK]

    def runnable_rows(self) -> list[str]:
        """With the ceiling."""
        rows = [CEILING, *self._rows]
        return [row for row in rows if isinstance(self.attempt(row, NO_ATTACK, {}), Experiment)]

    def plan(self, recipes: Mapping[str, Recipe] | None = None) -> list[Cell | Broken]:
        """Every cell on every seed, each row with its recipe if it has one."""
        firsts = list(self._firsts(recipes or {}))
        seeds = range(self.base.seed_count)
        entries = [self.base.entry(*first, index) for index in seeds for first in firsts]
        return [*map(_marked, entries)]

    def experiment(self, row: str, column: str, recipe: Recipe) -> Experiment:
        """A cell's, with the settings' seed."""
        made = Experiment(**self.settings(row, column, recipe)).refreshed()
        if self.base.check:
            self.base.check(made)
        return made.with_attackers_behaving() if column == NO_ATTACK else made

    def settings(self, row: str, column: str, recipe: Recipe) -> Mapping[str, Any]:
        """A cell's, as they would be typed."""
        rule = Mean() if row == CEILING else recipe.get(RULE, self._rows[row])
        if not _is_none(before := recipe.get(PRE_RULE)):
            are_names = isinstance(before, str) and isinstance(rule, str)
            rule = f"{before}+{rule}" if are_names else {"name": [before, rule]}
        changes = {k: v for k, v in recipe.items() if k not in (RULE, PRE_RULE, RADIUS)}
        changes |= {"strategy": rule, "attack": self.attacks.get(column, Benign()), **self._fixed}
        for key, value in self._point.items():
            if column != NO_ATTACK or (key.startswith("strategy.") and row != CEILING):
                changes[key] = value
        settings = self.base.settings_with(changes)
        if RADIUS not in recipe:
            return settings
        rule = _with_radius(Rule.resolve(value_at(settings, "strategy")), recipe[RADIUS])
        return assign(settings, "strategy", rule)

    def attempt(self, row: str, column: str, recipe: Recipe) -> Experiment | ConfigError:
        """As `experiment`, or else why there is none."""
        try:
            return self.experiment(row, column, recipe)
        except ConfigError as error:
            return error

    def _firsts(
        self, recipes: Mapping[str, Recipe]
    ) -> Iterator[tuple[dict[str, Any], Experiment | ConfigError]]:
        ceiling = self.experiment(CEILING, NO_ATTACK, recipes.get(CEILING, {}))
        yield {"strategy": CEILING, "attack": NO_ATTACK}, ceiling
        for column, attack in self.attacks.items():
            with suppress(ConfigError):  # the attack's own cells tell of it
                settings = {"attack": attack}
                for key, value in self._point.items():
                    settings = assign(settings, key, value)
                tested = ceiling.replace(attack=settings["attack"], attack_rounds="never")
                if tested.threat.has_success:
                    yield {"strategy": UNPOISONED, "attack": column}, tested
        for row in self._rows:
            for column in NO_ATTACK, *self.attacks:
                first = self.attempt(row, column, recipes.get(row, {}))
                yield {"strategy": row, "attack": column}, first


class Comparison:
    """A `Design` for each point of the further axes of `base`."""

    def __init__(
        self,
        base: Sweep,
        strategies: Sequence[Any],
        attacks: Sequence[Any],
        rows: Keys = (),
        columns: Keys = (),
    ) -> None:
        """`rows` and `columns` are the keys of its overview."""
        self.rows, self.columns = sides(rows, columns, base.axes)
        if "seed" in base.axes:
            raise ConfigError("a comparison takes its seeds as `seeds`, and not as an axis")
        self.base, points = base, base.points()
        # Without further axes there is no figure for the rest of a file's [plot] to lay out.
        alone = Plot(metric=base.metric)
        self.plot = base.plot.among(["strategy", "attack", *base.axes]) if base.axes else alone
        replace(base, axes={**base.axes, "strategy": strategies, "attack": attacks or [0]}).points()
        self.designs = [
            (where, Design(base.fixed(point), strategies, attacks, base.changes(point)))
            for where, point in zip(base.coordinates(), points, strict=True)
        ]


def sides(rows: Keys, columns: Keys, axes: Iterable[str]) -> tuple[tuple[str, ...], ...]:
    """The keys that were given for each side of a table, spelt as they were swept."""
    swept = {canonical(key): key for key in ("strategy", "attack", *axes)}
    typed = [parsing.items(keys) if isinstance(keys, str) else keys for keys in (rows, columns)]
    for key in (every := [canonical(key) for keys in typed for key in keys]):
        if key not in swept:
            raise unknown("key for a table's side", key, swept)
        if every.count(key) > 1:
            raise ConfigError(f"the table uses {key!r} twice")
    return tuple(tuple(swept[canonical(key)] for key in keys) for keys in typed)


def _named(kind: str, specs: Sequence[Any]) -> dict[str, Any]:
    if not specs:
        raise ConfigError(f"a comparison needs at least one {kind}")
    for taken in {label_of(kind, spec) for spec in specs} & {CEILING, NO_ATTACK, UNPOISONED, WORST}:
        raise ConfigError(f"a comparison's tables use the label {taken!r} themselves")
    pairs = zip(labels(kind, specs), specs, strict=True)
    return {str(name): unlabelled(kind, spec) for name, spec in pairs}


def _marked(entry: Cell | Broken) -> Cell | Broken:
    """A rule that cannot bear so many attackers is a finding, and does not refuse the study."""
    if isinstance(entry, Broken) and isinstance(entry.error, TooFewRows):
        return replace(entry, is_marked=True)
    return entry


def check_some_rule_runs(entries: Sequence[Cell | Broken]) -> None:
    """Raise the first cell's ConfigError, if every rule's are marked as ones that cannot run."""
    own = [entry for entry in entries if entry.coordinates["strategy"] not in (CEILING, UNPOISONED)]
    marked = [entry for entry in own if isinstance(entry, Broken) and entry.is_marked]
    if len(marked) == len(own):
        raise marked[0].error


def _is_none(spec: Any) -> bool:
    return str(show(spec)).strip().lower() == NO_ATTACK


def has_radius(experiment: Experiment) -> bool:
    """Whether a link of its rule has one."""
    return any("radius" in type(link).model_fields for link in chain_of(experiment.strategy))


def _with_radius(rule: Rule, radius: float) -> Rule:
    """The first link that has one gets it."""
    if "radius" in type(rule).model_fields or not rule.wraps:
        return rule.replace(radius=radius)
    return rule.replace(**{rule.wraps: _with_radius(getattr(rule, rule.wraps), radius)})
