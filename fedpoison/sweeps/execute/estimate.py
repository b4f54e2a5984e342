"""How long some runs will take, from a trial of each rule, attack and size among them."""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from fedpoison.clients import Knowledge
from fedpoison.errors import ClientError, cause_of
from fedpoison.experiment import Experiment
from fedpoison.settings.keys import show
from fedpoison.sweeps.execute.progress import round_cost
from fedpoison.sweeps.execute.trial import Times, tried
from fedpoison.sweeps.execute.trunks import trunks
from fedpoison.sweeps.plan.sweep import Cell

_SECONDS = 15.0  # after which no other trial starts


@dataclass(frozen=True)
class Estimate:
    """How long some runs will take, and how many were tried to learn that."""

    seconds: float  # of training, if the runs are done in turn and none stops early
    tried: int
    failures: list[str]


class _Kind(NamedTuple):
    """What a run's time depends on."""

    model: str  # with the algorithm
    rule: str
    attack: str
    probes: bool  # whether the attack's time goes with the rule's
    cost: int

    @classmethod
    def of(cls, e: Experiment) -> "_Kind":
        attack = e.attack if e.poisons else None
        probes = Knowledge.DEFENCE in e.threat.knows
        rule, name = (str(show(part.describe())) if part else "" for part in (e.strategy, attack))
        model = f"{e.model.title} by {e.method.algorithm.title}"
        return cls(model, rule, name, probes, round_cost(e))

    @property
    def traits(self) -> set[tuple[object, ...]]:
        return {
            ("rule", self.rule),
            ("attack", self.attack),
            (self.model, int(math.log(self.cost, 4))),
        }


def estimate(experiments: Sequence[Experiment], device: torch.device, threads: int) -> Estimate:
    """From a few rounds of some of them."""
    kinds = [_Kind.of(e) for e in experiments]
    examples = dict(zip(kinds, experiments, strict=True))
    waiting = random.Random(0).sample([*examples], len(examples))
    timed: dict[_Kind, Times] = {}
    failures, seen, deadline = [], set[tuple[object, ...]](), time.monotonic() + _SECONDS
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    while time.monotonic() < deadline:
        kind = max(waiting, key=lambda kind: len(kind.traits - seen))
        if kind.traits <= seen:
            break
        seen |= kind.traits
        try:
            timed[kind] = tried(examples[kind], device)
        except (ClientError, SystemExit) as error:
            failures.append(cause_of(error))
    torch.set_num_threads(before)
    each = {kind: _predicted(kind, timed) for kind in examples} if timed else {}
    total = sum(
        (e.rounds - spared) * (t.honest + t.server)
        + len(e.population.attack_rounds) * t.attack
        + t.rest
        for e, t, spared in zip(
            experiments, map(each.get, kinds), _spared(experiments), strict=True
        )
        if t
    )
    return Estimate(total, len(timed) + len(failures), failures)


def _spared(experiments: Sequence[Experiment]) -> list[int]:
    """The rounds that each takes from a trunk. One run of a trunk's stands for the trunk itself."""
    spared = [0] * len(experiments)
    for trunk in trunks({str(i): Cell({}, e) for i, e in enumerate(experiments)}).values():
        for key, rounds in sorted(trunk.branches.items(), key=lambda branch: branch[1])[:-1]:
            spared[int(key)] = rounds
    return spared


def _predicted(kind: _Kind, timed: dict[_Kind, Times]) -> Times:
    """Each part from the trial of the nearest size that had it."""

    def nearest(has: Callable[[_Kind], bool]) -> _Kind:
        def remoteness(other: _Kind) -> tuple[bool, bool, float]:
            return not has(other), other.model != kind.model, abs(math.log(other.cost / kind.cost))

        return min(timed, key=remoteness)

    task = nearest(lambda other: True)
    rule = nearest(lambda other: other.rule == kind.rule)
    attack = nearest(lambda other: other.attack == kind.attack)
    server = timed[rule].server * kind.cost / rule.cost
    growth = server / timed[attack].server if kind.probes else kind.cost / attack.cost
    rest = min(times.rest for other, times in timed.items() if other.cost == task.cost)
    honest = timed[task].honest * kind.cost / task.cost
    return Times(honest, timed[attack].attack * growth, server, rest)
