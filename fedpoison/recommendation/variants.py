"""The recipes that are judged on the test set: the winner, and those that it is set beside."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from fedpoison.comparison.design import NO_ATTACK
from fedpoison.comparison.space import PRE_RULE, RADIUS, RULE, Recipe, Span
from fedpoison.errors import ConfigError
from fedpoison.experiment import Experiment
from fedpoison.recommendation.question import Question, value_in
from fedpoison.settings.keys import show
from fedpoison.sweeps.plan.sweep import Broken, Cell

RECOMMENDED, YOURS, UNDEFENDED = "recommended", "yours", "undefended mean"

_SIZES = 4
_MORE_ATTACKERS = (1.5, 2)


@dataclass
class Variants:
    """Each dict has names of recipes: by what was `undone`, by model size and by attackers."""

    entries: list[Cell | Broken] = field(default_factory=list)
    undone: dict[str, str] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    attackers: dict[str, int] = field(default_factory=dict)


def variants(question: Question, winner: Recipe) -> Variants:
    """One that cannot be run is left out."""
    design, row, found = question.for_judging, question.row, Variants()
    chosen = design.experiment(row, NO_ATTACK, winner)

    def add(
        name: str, recipe: Recipe, change: Callable[[Experiment], Experiment] | None = None
    ) -> bool:
        try:
            made = {c: design.experiment(row, c, recipe) for c in (NO_ATTACK, *design.attacks)}
            made = {column: change(e) if change else e for column, e in made.items()}
        except ConfigError:
            if name == RECOMMENDED:
                raise
            return False
        found.entries += [
            design.base.entry({"recipe": name, "attack": column}, first, seed)
            for seed in range(design.base.seed_count)
            for column, first in made.items()
        ]
        return True

    def told_by(key: str, e: Experiment) -> object:
        return e.task.dim if key == question.size_key else e.describe()  # a size may be left out

    add(RECOMMENDED, winner)
    add(YOURS, {})
    add(UNDEFENDED, {RULE: "mean"})
    for key, recipe in _undone(winner).items():
        other = design.attempt(row, NO_ATTACK, recipe)
        if isinstance(other, Experiment) and told_by(key, other) != told_by(key, chosen):
            before = "none" if key == PRE_RULE else show(value_in(other, key))
            if add(name := f"{key} = {before}", recipe):
                found.undone[name] = f"{key} = {show(winner[key])}"
    if question.size_key:
        key = question.size_key
        found.sizes[RECOMMENDED] = chosen.task.dim
        for size in _other_sizes(question, key, winner[key]):
            name = f"{key} = {size}"
            if name in found.undone or add(name, winner | {key: size}):
                found.sizes[name] = design.experiment(row, NO_ATTACK, winner | {key: size}).task.dim
    found.attackers[RECOMMENDED] = chosen.poisons
    for count in dict.fromkeys(math.ceil(factor * chosen.poisons) for factor in _MORE_ATTACKERS):
        if add(name := f"{count} attackers", winner, partial(_with_attackers, count)):
            found.attackers[name] = count
    return found


def _undone(winner: Recipe) -> dict[str, Recipe]:
    """For each key, the recipe with the user's own value in its place."""
    goes_with = {RULE: (PRE_RULE, RADIUS)}
    return {
        key: {k: v for k, v in winner.items() if k != key and k not in goes_with.get(key, ())}
        for key in winner
    }


def _other_sizes(question: Question, key: str, chosen: int) -> list[int]:
    dimension = question.space.dimensions[key]
    if isinstance(dimension, Span):
        sizes = [int(dimension.at(place / (_SIZES - 1))) for place in range(_SIZES)]
    else:
        sizes = list(dimension.examples)
    return [size for size in dict.fromkeys(sizes) if size != chosen]


def _with_attackers(count: int, e: Experiment) -> Experiment:
    """The rule still expects as many as before."""
    placed = {"placed": math.ceil(e.placed * count / e.poisons)} if e.placed else {}
    return e.replace(strategy=e.rule, poisons=count, **placed)
