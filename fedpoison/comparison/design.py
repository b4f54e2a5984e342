"""Which runs a comparison needs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from fedpoison.clients import Benign
from fedpoison.comparison.suites import spelt_out
from fedpoison.errors import ConfigError
from fedpoison.experiment import Experiment
from fedpoison.settings.keys import assign, labels, show
from fedpoison.strategies import Mean, Rule
from fedpoison.sweeps.plan.plot import Plot
from fedpoison.sweeps.plan.sweep import Broken, Cell, Sweep

CEILING, NO_ATTACK = "clean mean", "none"
UNPOISONED = "no attack"  # as a strategy: the ceiling's model, tested with each attack's trigger


@dataclass(frozen=True)
class Choice:
    """A strategy's tuned settings. None leaves one as it was given."""

    rate: float | None = None
    radius: float | None = None

    def applied(self, experiment: Experiment) -> Experiment:
        optimizer = experiment.optimizer.replace(lr=self.rate or experiment.optimizer.lr)
        rule = _with_radius(experiment.strategy, self.radius) if self.radius else None
        return experiment.replace(optimizer=optimizer, strategy=rule or experiment.strategy)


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
        self._tuned = sorted(point.keys() & {"optimizer.lr", "strategy.radius"})
        self._point = {k: v for k, v in point.items() if k.startswith(("strategy.", "attack."))}
        attacks = [attack for attack in attacks if str(show(attack)).strip().lower() != NO_ATTACK]
        self.base = base
        self._rows, self._given = _named("strategy", strategies), _named("attack", attacks)
        replace(base, axes={"strategy": strategies, "attack": attacks}).points()  # within the limit
        # The shared settings are checked first, so that a fault of theirs is told once.
        self._clean = base.experiment({}, strategy=Mean(), attack=Benign())
        if not self._clean.poisons:
            raise ConfigError(
                "a comparison needs attackers: set `poisons`, and never to 0, since each board has "
                "its column with no attack"
            )
        self.suite = spelt_out(attacks, self._clean)
        self._columns = _named("attack", self.suite.attacks)
        replace(base, axes={"strategy": strategies, "attack": self.suite.attacks}).points()

    def for_tuning(self) -> "Design":
        """With validation data: a tenth of the data, unless the settings hold some out."""
        if self._tuned:
            raise ConfigError(f"tuning chooses {self._tuned[0]}, so it cannot be swept too")
        held_out = self._clean.validation or -(-self._clean.data.count // 10)
        base = self.base.override("validation", held_out)
        return Design(base, [*self._rows.values()], [*self._given.values()], self._point)

    def plan(self, choices: Mapping[str, Choice] | None = None) -> list[Cell | Broken]:
        choices = {UNPOISONED: choices.get(CEILING, Choice()), **choices} if choices else {}
        firsts = [
            (where, _chosen(first, choices.get(where["strategy"], Choice())))
            for where, first in self._firsts()
        ]
        return [self.base.entry(*first, i) for i in range(self.base.seed_count) for first in firsts]

    @property
    def rate(self) -> float:
        """The server's, as it was given."""
        return self._clean.optimizer.lr

    def tunable(self) -> dict[str, bool]:
        """Each strategy that is tuned, and whether it has a radius."""
        found: dict[str, bool] = {}
        for where, first in self._firsts():
            found[where["strategy"]] = found.get(where["strategy"]) or _has_radius(first)
        return {row: has_radius for row, has_radius in found.items() if row != UNPOISONED}

    def trials(self, choices: Mapping[str, Sequence[Choice]]) -> list[Cell | Broken]:
        """Every cell of each strategy, on its first seed, with each of its choices."""
        return [
            self.base.entry({**where, **asdict(choice)}, _chosen(first, choice), 0)
            for where, first in self._firsts()
            for choice in choices.get(where["strategy"], ())
        ]

    def _firsts(self) -> Iterator[tuple[dict[str, Any], Experiment | ConfigError]]:
        diagnose = self._clean.diagnostics is not False
        ceiling = self._clean.replace(diagnostics=diagnose).with_attackers_behaving()
        yield {"strategy": CEILING, "attack": NO_ATTACK}, ceiling
        for column, attack in self._columns.items():
            with suppress(ConfigError):  # the attack's own cells tell of it
                settings = {"attack": attack}
                for key, value in self._point.items():
                    settings = assign(settings, key, value)
                tested = ceiling.replace(attack=settings["attack"], attack_rounds="never")
                if tested.threat.has_success:
                    yield {"strategy": UNPOISONED, "attack": column}, tested
        for row, strategy in self._rows.items():
            for column, attack in {NO_ATTACK: Benign(), **self._columns}.items():
                where = {"strategy": row, "attack": column}
                try:
                    changes = {"strategy": strategy, "attack": attack, "diagnostics": diagnose}
                    for key, value in self._point.items():
                        if column != NO_ATTACK or key.startswith("strategy."):
                            changes[key] = value
                    first = self.base.experiment({}, **changes)
                    yield where, first.with_attackers_behaving() if column == NO_ATTACK else first
                except ConfigError as error:
                    yield where, error


class Comparison:
    """A `Design` for each point of the further axes of `base`."""

    def __init__(self, base: Sweep, strategies: Sequence[Any], attacks: Sequence[Any]) -> None:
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


def _named(kind: str, specs: Sequence[Any]) -> dict[str, Any]:
    if not specs:
        raise ConfigError(f"a comparison needs at least one {kind}")
    return dict(zip(map(str, labels(kind, specs)), specs, strict=True))


def _chosen(first: Experiment | ConfigError, choice: Choice) -> Experiment | ConfigError:
    return first if isinstance(first, ConfigError) else choice.applied(first)


def _has_radius(first: Experiment | ConfigError) -> bool:
    return isinstance(first, Experiment) and _with_radius(first.strategy, 1) is not None


def _with_radius(rule: Rule, radius: float) -> Rule | None:
    if "radius" in type(rule).model_fields:
        return rule.replace(radius=radius)
    inner = _with_radius(getattr(rule, rule.wraps), radius) if rule.wraps else None
    return None if inner is None else rule.replace(**{rule.wraps: inner})
