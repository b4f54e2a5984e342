from typing import Any

import pandas as pd
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.errors import ConfigError
from fedpoison.experiment import Experiment
from fedpoison.metrics.base import Metric, RunMetric, Snapshot
from fedpoison.metrics.subject import Subject
from fedpoison.settings.plugins import blamed
from fedpoison.settings.plugins.holdings import seeded_for

_EXAMPLES = 8
ALIVE = 0.5


class AttackSuccess(Metric):
    """The share of the data that an attack wants the model to get its way, which it does.

    A datum with a label for each token counts only if all of them are predicted.
    """

    name, place = "attack_success", 50
    is_share = of_attack = True

    @classmethod
    def of(cls, subject: Subject) -> Metric | None:
        attack = subject.experiment.attack
        metric = cls(subject) if attack and attack.has_success else None
        return metric if metric and metric.examples else None

    @classmethod
    def why_not(cls, experiment: Experiment) -> str | None:
        return None if experiment.attack and experiment.attack.has_success else "it is a backdoor's"

    def __init__(self, subject: Subject) -> None:
        assert subject.experiment.attack is not None
        self.subject, self._attack = subject, subject.experiment.attack
        self._tuned = self._attack.defines("tuned_success_set")
        self.examples: Samples | None = None  # the first few, as they were last tested
        self._renew({}, "before training")

    def __call__(self, snapshot: Snapshot) -> Tensor:
        if self._tuned:
            self._renew(snapshot.attack_state() or {}, "in a test")
        predicted = snapshot.learner.predict(snapshot.parameters, self._samples)
        assert predicted.hits is not None
        whole = predicted.hits if predicted.counts is None else predicted.hits == predicted.counts
        return whole.sum().double() / len(whole)

    def _renew(self, state: dict[str, Any], when: str) -> None:
        attack, subject = self._attack, self.subject
        with seeded_for([attack], subject.experiment.seed, "success set")(), blamed(attack, when):
            given = subject.labelled_test.copy(), subject.experiment.data
            made = (
                attack.tuned_success_set(*given, state)
                if self._tuned
                else attack.success_set(*given)
            )
            if made:
                self.examples = made.part(0, _EXAMPLES).copy()
                self._samples = subject.learner.encode(made)
        if made:
            _check_labels(made, subject)


class _AfterTheAttack(RunMetric):
    @classmethod
    def why_not(cls, experiment: Experiment) -> str | None:
        attacked = experiment.attacked_rounds
        if not attacked or attacked[-1] == experiment.rounds:
            return "it needs a backdoor with `attack_rounds` that end before the run does"
        return AttackSuccess.why_not(experiment)


class AttackEndSuccess(_AfterTheAttack):
    """The success just after the last attack round, if training went on from there."""

    name, place, label = "attack_end_success", 51, "success as the attack ends"
    is_share = True

    @classmethod
    def of_run(cls, history: pd.DataFrame, experiment: Experiment) -> float | None:
        afterwards = _since_the_attack(history, experiment)
        return None if afterwards is None else afterwards.iloc[0]


class Lifespan(_AfterTheAttack):
    """The rounds from the attack's end until a test finds its success under one half.

    If none does, it is all the rounds that were left, and so only a lower bound.
    """

    name, place, label = "lifespan", 52, "lifespan in rounds"
    decimals = 1

    @classmethod
    def of_run(cls, history: pd.DataFrame, experiment: Experiment) -> float | None:
        if (afterwards := _since_the_attack(history, experiment)) is None:
            return None
        rounds = afterwards.index
        return min(rounds[afterwards < ALIVE], default=rounds[-1]) - rounds[0]


class LifespanCutShort(_AfterTheAttack):
    """1 if the run ended before the backdoor did, so that `lifespan` is only a lower bound."""

    name, place, label = "lifespan_cut_short", 53, "share of lifespans cut short"
    is_share = True

    @classmethod
    def of_run(cls, history: pd.DataFrame, experiment: Experiment) -> float | None:
        afterwards = _since_the_attack(history, experiment)
        return None if afterwards is None else afterwards.min() >= ALIVE


def _check_labels(wanted: Samples, subject: Subject) -> None:
    for label in subject.learner.ignored:
        if (wanted.labels == label).reshape(len(wanted), -1).all(1).any():
            raise ConfigError(f"the attack wants the label {label}, which the loss ignores")


def _since_the_attack(history: pd.DataFrame, experiment: Experiment) -> pd.Series | None:
    attacked = experiment.attacked_rounds
    if AttackSuccess.name not in history or not attacked or attacked[-1] >= history.index[-1]:
        return None
    return history[AttackSuccess.name].loc[attacked[-1] :]
