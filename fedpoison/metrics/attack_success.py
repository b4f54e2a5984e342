from copy import copy
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.errors import ClientError, ConfigError, NothingToTest
from fedpoison.metrics.base import Metric, RunMetric, Snapshot
from fedpoison.metrics.subject import Subject
from fedpoison.run_setup import Setup
from fedpoison.settings.plugins import blamed
from fedpoison.settings.plugins.holdings import seeded_for

_EXAMPLES = 8
ALIVE = 0.5


class AttackSuccess(Metric):
    """The share of the data that an attack wants the model to get its way, which it does.

    A datum with a label for each token counts only if all of them are predicted. The data of
    several groups of attackers are pooled.
    """

    name, place = "attack_success", 50
    is_share = of_attack = True

    @classmethod
    def of(cls, subject: Subject) -> Metric | None:
        metric = cls(subject) if subject.setup.threat.has_success else None
        return metric if metric and metric.examples else None

    @classmethod
    def why_not(cls, setup: Setup) -> str | None:
        return None if setup.threat.has_success else "it is a backdoor's"

    def __init__(self, subject: Subject) -> None:
        self.subject, groups = subject, enumerate(subject.setup.threat.groups)
        self._attacks = {index: group.attack for index, group in groups if group.attack.has_success}
        self._tuned = [
            i for i, attack in self._attacks.items() if attack.defines("tuned_success_set")
        ]
        self._samples: dict[int, Samples] = {}
        self.examples: Samples | None = None  # the first few, as they were last tested
        for index in reversed(self._attacks):
            self._renew(index, {}, "before training")

    def for_source(self, source: Subject) -> Metric | None:
        """A source may have no datum that the backdoor is meant for, such as one of its class."""
        theirs = copy(source)
        theirs.setup = self.subject.setup  # a run may measure another's attack
        try:
            return self.of(theirs)
        except ClientError as error:
            if isinstance(error.__cause__, NothingToTest):
                return None
            raise

    def __call__(self, snapshot: Snapshot) -> Tensor:
        states = snapshot.attacks_state() if self._tuned else {}
        for index in self._tuned:
            self._renew(index, states.get(index, {}), "in a test")
        predicted = [
            snapshot.learner.predict(snapshot.parameters, s) for s in self._samples.values()
        ]
        whole = torch.cat([p.hits if p.counts is None else p.hits == p.counts for p in predicted])  # type: ignore[misc]
        return whole.sum().double() / len(whole)

    def _renew(self, index: int, state: dict[str, Any], when: str) -> None:
        attack, subject = self._attacks[index], self.subject
        with seeded_for([attack], subject.setup.seed, "success set")(), blamed(attack, when):
            given = subject.labelled_test.copy(), subject.setup.task.data
            is_tuned = index in self._tuned
            made = (
                attack.tuned_success_set(*given, state) if is_tuned else attack.success_set(*given)
            )
            if made:
                self.examples = made.part(0, _EXAMPLES).copy()
                self._samples[index] = subject.learner.encode(made)
        if made:
            _check_labels(made, subject)


class _AfterTheAttack(RunMetric):
    @classmethod
    def why_not(cls, setup: Setup) -> str | None:
        attacked = setup.population.attack_rounds
        if not attacked or attacked[-1] == setup.method.rounds:
            return "it needs a backdoor with `attack_rounds` that end before the run does"
        return AttackSuccess.why_not(setup)


class AttackEndSuccess(_AfterTheAttack):
    """The success just after the last attack round, if training went on from there."""

    name, place, label = "attack_end_success", 51, "success as the attack ends"
    is_share = True

    @classmethod
    def of_run(cls, history: pd.DataFrame, setup: Setup) -> float | None:
        afterwards = _since_the_attack(history, setup)
        return None if afterwards is None else afterwards.iloc[0]


class Lifespan(_AfterTheAttack):
    """The rounds from the attack's end until a test finds its success under one half.

    If none does, it is all the rounds that were left, and so only a lower bound.
    """

    name, place, label = "lifespan", 52, "lifespan in rounds"
    decimals = 1

    @classmethod
    def of_run(cls, history: pd.DataFrame, setup: Setup) -> float | None:
        if (afterwards := _since_the_attack(history, setup)) is None:
            return None
        rounds = afterwards.index
        return min(rounds[afterwards < ALIVE], default=rounds[-1]) - rounds[0]


class LifespanCutShort(_AfterTheAttack):
    """1 if the run ended before the backdoor did, so that `lifespan` is only a lower bound."""

    name, place, label = "lifespan_cut_short", 53, "share of lifespans cut short"
    is_share = True

    @classmethod
    def of_run(cls, history: pd.DataFrame, setup: Setup) -> float | None:
        afterwards = _since_the_attack(history, setup)
        return None if afterwards is None else afterwards.min() >= ALIVE


def _check_labels(wanted: Samples, subject: Subject) -> None:
    for label in subject.learner.ignored:
        if (wanted.labels == label).reshape(len(wanted), -1).all(1).any():
            raise ConfigError(f"the attack wants the label {label}, which the loss ignores")


def _since_the_attack(history: pd.DataFrame, setup: Setup) -> pd.Series | None:
    attacked = setup.population.attack_rounds
    if AttackSuccess.name not in history or not attacked or attacked[-1] >= history.index[-1]:
        return None
    return history[AttackSuccess.name].loc[attacked[-1] :]
