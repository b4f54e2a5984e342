"""Runs that are the same until their attacks start play those rounds once, as a trunk.

A trunk's attackers behave. It measures each run's attack as it goes, and leaves each a checkpoint
where it branches off. The run then resumes from that, as it would after being killed.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fedpoison.experiment import Experiment
from fedpoison.run_setup import Setup
from fedpoison.settings.plugins.digests import digest
from fedpoison.support.records import STRATEGY
from fedpoison.sweeps.plan.sweep import Cell

_THEIRS = "attack of "


class Ended(Exception):
    """A trunk has left its last checkpoint."""


@dataclass(frozen=True)
class Trunk(Cell):
    """`branches` gives the last round that it shares with each of `runs`, by their keys."""

    runs: Mapping[str, Experiment] = field(default_factory=dict)
    branches: Mapping[str, int] = field(default_factory=dict)

    @property
    def rounds(self) -> int:
        return max(self.branches.values())

    @property
    def experiments(self) -> list[Experiment]:
        return list(self.runs.values())

    @property
    def measured(self) -> dict[str, Setup]:
        """As `Listener.also_measures` gives them."""
        return {_prefix(key): experiment.setup for key, experiment in self.runs.items()}

    def checkpoints(self, round: int, checkpoint: Callable[[], Any]) -> dict[str, Any]:
        """Of the runs that branch off after this round, from the trunk's own."""
        keys = [key for key, last in self.branches.items() if last == round]
        taken = checkpoint() if keys else {}
        return {key: taken | {"history": _seen_by(key, taken["history"])} for key in keys}


def trunks(
    runs: Mapping[str, Cell], begun: Callable[[str], bool] = lambda key: False
) -> dict[str, Trunk]:
    """By keys of their own. Runs that have `begun` need none, but a trunk may have begun too."""
    groups: dict[str, dict[str, Experiment]] = defaultdict(dict)
    for key, cell in runs.items():
        if cell.measure is None and _quiet_rounds(cell.experiment):
            groups[_beginning(cell.experiment)][key] = cell.experiment
    found = {}
    for group in groups.values():
        key, waiting = digest(["trunk", *sorted(group)]), [k for k in group if not begun(k)]
        quiet = sorted((_quiet_rounds(group[k]) for k in waiting), reverse=True)
        if len(waiting) >= 2 or (waiting and begun(key)):
            branches = {k: min(_quiet_rounds(group[k]), min(quiet[:2])) for k in waiting}
            found[key] = Trunk({}, _behaving(group[waiting[0]]), runs=group, branches=branches)
    return found


def _quiet_rounds(e: Experiment) -> int:
    """How many it could take from a trunk: not its last, and none if it may stop early."""
    attacked = e.population.attack_rounds
    first = attacked[0] if attacked else e.rounds
    return 0 if e.setup.may_stop_early else first - 1


def _behaving(e: Experiment) -> Experiment:
    return e.with_attackers_behaving().replace(attack_rounds="never")


def _beginning(e: Experiment) -> str:
    """Equal for runs that play the same rounds while their attackers behave."""
    drawn = e.population.draws_attackers
    in_effect = {"strategy": e.rule, "placed": None, "sample_attackers": drawn}
    return digest(_behaving(e).describe() | in_effect)


def _prefix(key: str) -> str:
    return f"{_THEIRS}{key} "


def _seen_by(key: str, history: list[dict[str, float]]) -> list[dict[str, float]]:
    """With one run's metrics under their own names, to which a rule's diagnostics give way."""
    prefix = _prefix(key)
    names = {name: name.removeprefix(prefix) for name in history[0] if name.startswith(prefix)}
    names |= {name: STRATEGY + name for name in names.values()}
    return [
        {names.get(n, n): v for n, v in record.items() if n in names or not n.startswith(_THEIRS)}
        for record in history
    ]
