"""The interface of a recorder, and those that only add numbers to the history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from fedpoison.algorithms.server import Outcome
from fedpoison.gradients import linalg
from fedpoison.population.plan import Plan
from fedpoison.settings.plugins import blamed
from fedpoison.support.records import ALL_DROPPED, RULE_SECONDS, STRATEGY, TOO_FEW, Record, numbers
from fedpoison.training.reply import Reply


class Recorder:
    """One that has a `name` has that part of a checkpoint, and that table of the `Result`."""

    name: ClassVar[str] = ""

    def note(self, plan: Plan, outcome: Outcome) -> Record:
        """Numbers for the round's row of the history. A round may be noted again."""
        return {}

    def follow(self, history: Sequence[Mapping[str, float]]) -> None:
        """Called after each round, once its numbers have been read."""

    def state(self) -> Any:
        return None

    def restore(self, state: Any) -> None:
        """The other way."""

    def table(self) -> pd.DataFrame | None:
        return None


class RuleReport(Recorder):
    """The rule's own diagnostics, its seconds, and the rows that never reached it."""

    def note(self, plan: Plan, outcome: Outcome) -> Record:
        replies, answer = outcome.replies, outcome.answer
        notes = dict(answer.diagnostics) if answer else {}
        dropped = notes.pop("dropped") if answer else (~replies.rows.finite()).sum()
        record = {"dropped": dropped}
        if notes:
            with blamed(replies.rule, f"in round {plan.round}"):
                record |= numbers(notes, STRATEGY)
        for name, other in replies.answers.items():
            if other is not answer and other and (lost := other.diagnostics["dropped"]):
                record[f"{STRATEGY}dropped_{name}"] = lost
        if answer is None and not replies.rule.accepts(len(replies.rows)):
            record[TOO_FEW] = 1.0
        if dropped and _none_finite(replies.honest):
            record["overflowed"] = 1.0
        if dropped and replies.poisons and _none_finite(replies.poisons):
            record[ALL_DROPPED] = 1.0
        if outcome.seconds is not None:
            record[RULE_SECONDS] = outcome.seconds
        return record


@dataclass(frozen=True)
class Influence(Recorder):
    """How far the aggregate is from the honest mean, and how much of it is the attackers'.

    A coordinate-wise rule's shares cost far more than a round, and are taken `every` so many.
    """

    every: int | None

    def note(self, plan: Plan, outcome: Outcome) -> Record:
        if (answer := outcome.answer) is None:
            return {}
        honest, record = outcome.replies.honest.rows, {}
        if len(honest):
            record["honest_distance"] = linalg.distance(answer.vector, honest._mean)
        is_due = self.every and plan.round % self.every == 0
        if (weights := outcome.shares if is_due else answer.weights) is not None:
            record["attacker_weight"] = weights[len(honest) :].sum() / weights.sum()
        return record


def _none_finite(reply: Reply) -> bool:
    return len(reply.rows) > 0 and not reply.rows.finite().any()
