"""A task and its attackers, and the recipes among which to choose for them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from fedpoison.comparison import space
from fedpoison.comparison.design import NO_ATTACK, Design
from fedpoison.comparison.space import (
    PRE_RULE,
    RADIUS,
    RATE,
    RULE,
    Choices,
    Dimension,
    Recipe,
    Space,
    Span,
)
from fedpoison.comparison.tuning import RADII
from fedpoison.data.pictures import are_images
from fedpoison.errors import ConfigError
from fedpoison.experiment import Experiment
from fedpoison.models import LinearModel
from fedpoison.settings.keys import canonical, show, value_at
from fedpoison.strategies import Rule
from fedpoison.sweeps import Sweep

RULES = ("cwtm", "cwmed", "geomed", "multi-krum", "caf", "centered-clipping")
PRE_RULES = ("none", "nnm", "bucketing")
_LOCAL_RATE = "local.optimizer.lr"
_SEARCH_SEEDS, _SEEDS_APART = 3, 1000


class Question:
    """The settings are the user's own recipe. Its keys are searched too, unless they are fixed.

    `for_judging` has the settings' seeds, and `for_trials` others, with validation data.
    """

    def __init__(
        self, base: Sweep, attacks: Sequence[Any], search: Mapping[str, Any] | None
    ) -> None:
        if base.axes:
            raise ConfigError(
                f"a recommendation is for one task, so {min(base.axes)!r} cannot be swept. Give "
                "it one value or, for the best of several, list them under `search`"
            )
        self.own_rule = value_at(base.settings, "strategy") or "mean"
        self.for_judging = design = Design(base, [self.own_rule], attacks, {})
        self.row = str(show(self.own_rule))
        self.own = design.experiment(self.row, NO_ATTACK, {})
        last = max(int(base.seed_at(index, self.own.seed)) for index in range(base.seed_count))
        seeds = [last + _SEEDS_APART + index for index in range(_SEARCH_SEEDS)]
        self.for_trials = design.on(replace(base, seeds=seeds)).for_trials()
        self.space = self._space(space.parsed(search))

    @property
    def size_key(self) -> str | None:
        """The one that sets how large the model is, if it has one."""
        searched = (key for key in self.space.dimensions if key in ("model.width", "model.dim"))
        return next(searched, None)

    def _space(self, given: Mapping[str, Dimension]) -> Space:
        """A key that the user gives takes the place of ours, and of those within it."""
        usual, own = _usual(self.own)
        usual[RULE] = Choices([*RULES, *self._other_rule()])
        if RULE in given:
            del usual[PRE_RULE]
        dimensions: dict[str, Dimension] = {}
        for key, dimension in usual.items():
            if not any(key == mine or key.startswith(f"{mine}.") for mine in given.keys() - {RULE}):
                with suppress(ConfigError):
                    dimensions[key] = self._usable(key, dimension)
        rules = given.get(RULE, usual[RULE]).examples
        for key, dimension in given.items():
            dimensions[key] = space.fitted(key, dimension, partial(self._with_any, rules))
        if RULE in given:
            for rule in rules:  # or else a misspelt one would just never be chosen
                Rule.resolve(rule)
        well_tried = own | {RULE: "cwtm", PRE_RULE: "nnm", "normalize": True}
        well_tried |= {} if self.own.local else {"momentum": 0.9}
        as_given = own | {PRE_RULE: "none", RULE: self.own_rule}
        # Momentum averages out the noise in which attackers hide, and suits a lower rate.
        patient = well_tried | {PRE_RULE: "none", RATE: own[RATE] / 10}
        slow = [] if self.own.local else [patient | {RULE: rule} for rule in RULES]
        return Space({RADIUS: RADII} | dimensions, [as_given, well_tried, *slow])

    def _other_rule(self) -> list[Any]:
        return [] if canonical(self.row).replace("_", "-") in (*RULES, "mean") else [self.own_rule]

    def _usable(self, key: str, dimension: Dimension) -> Dimension:
        """Without the choices that this task does not allow."""
        if isinstance(dimension, Span) or key in (RULE, PRE_RULE):
            return space.fitted(key, dimension, partial(self._with_any, RULES))
        made = (
            (v, self.for_trials.attempt(self.row, NO_ATTACK, {key: v})) for v in dimension.examples
        )
        if len(values := [value for value, e in made if isinstance(e, Experiment)]) < 2:
            raise ConfigError(f"{key} has no choice")
        return Choices(values)

    def _with_any(self, rules: Sequence[Any], recipe: Recipe) -> None:
        """Raise a ConfigError unless one of the rules can be run with it."""
        for rule in rules[:-1]:
            made = self.for_trials.attempt(self.row, NO_ATTACK, {RULE: rule} | recipe)
            if isinstance(made, Experiment):
                return
        self.for_trials.experiment(self.row, NO_ATTACK, {RULE: rules[-1]} | recipe)


def value_in(e: Experiment, key: str) -> Any:
    """What an experiment has for a dotted key, be it a default."""
    size = _size(e)
    return size[1] if size and key == size[0] else value_at(dict(e), key)


def _usual(e: Experiment) -> tuple[dict[str, Dimension], Recipe]:
    """What is searched by default, and the user's own value for each of those keys."""
    rate = e.optimizer.lr
    own: Recipe = {RATE: rate, "momentum": e.momentum, "normalize": e.normalize}
    usual: dict[str, Dimension] = {
        PRE_RULE: Choices(PRE_RULES),
        RATE: Span(rate / 4, rate * 2) if e.local else Span(rate / 100, rate * 10),
        "momentum": Choices([*dict.fromkeys([e.momentum, 0.0, 0.9, 0.97, 0.99])]),
        "normalize": Choices([False, True]),
    }
    if e.local:
        own[_LOCAL_RATE] = local_rate = e.local.optimizer.lr
        usual[_LOCAL_RATE] = Span(local_rate / 10, local_rate * 4)
    if size := _size(e):
        key, value, most = size
        own[key] = value
        usual[key] = Span(max(2, value // 16), most, whole=True)
    return usual, own


def _size(e: Experiment) -> tuple[str, int, int] | None:
    """The key, its value and the most to try. A linear model of the first pixels is no model."""
    model = e.model
    if isinstance(model, LinearModel) and type(model).features is LinearModel.features:
        size = model.dim or e.data.width
        return None if are_images(e.data.shape) or size < 3 else ("model.dim", size, e.data.width)
    if setting := model.size_setting():
        name, size = setting
        return f"model.{name}", size, 4 * size
    return None
