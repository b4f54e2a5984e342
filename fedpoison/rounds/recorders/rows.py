"""Recorders with a line for each row of each round."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fedpoison.algorithms.server import Outcome
from fedpoison.gradients.angles import cosines_with
from fedpoison.gradients.magnitudes import balanced
from fedpoison.population.plan import Plan, Population
from fedpoison.rounds.recorders.base import Recorder
from fedpoison.support.records import Record

MAX_TRACED = 10_000_000  # lines, of about 30 bytes each in a run's file


class _ByRow(Recorder):
    """An attacker that behaves in a round counts as honest in it."""

    def __init__(self, population: Population) -> None:
        self._population = population
        self._rounds: dict[int, Tensor] = {}

    def state(self) -> tuple[list[int], list[int], Tensor]:
        each = list(self._rounds.values())
        return list(self._rounds), [*map(len, each)], torch.cat(each or [torch.empty(0, 4)])

    def restore(self, state: Any) -> None:
        rounds, counts, lines = state
        self._rounds = dict(zip(rounds, lines.split(counts) if counts else (), strict=True))

    def _table(self, aliases: np.ndarray, **columns: np.ndarray) -> pd.DataFrame:
        """Who sent each row, beside what else is known of it."""
        population, counts = self._population, [*map(len, self._rounds.values())]
        sources = population.aliases.argsort()[aliases]
        attacked = [population.attack_number(round) is not None for round in self._rounds]
        attacker = np.isin(sources, population.attackers)
        who = {
            "round": np.repeat([*self._rounds], counts).astype(np.int32),
            "source": sources.astype(np.int32),
            "attacker": attacker,
            "attacking": attacker & np.repeat(np.array(attacked, bool), counts),
        }
        return pd.DataFrame(who | columns).sort_values(["round", "source"], ignore_index=True)


class Rejections(_ByRow):
    """Whose rows the rule rejected. Only sources' fates are kept, since data may be millions."""

    name = "rejections"

    def note(self, plan: Plan, outcome: Outcome) -> Record:
        replies, rejected = outcome.replies, outcome.answer.rejected if outcome.answer else None
        if outcome.answer is None and self._rounds:  # it would have said so, had it been asked
            rejected = ~replies.rows.finite()
        if rejected is None:
            return {}
        kept = slice(None if self._population.sources else 0)
        self._rounds[plan.round] = (2 * replies.ids[kept] + rejected[kept]).int()
        honest = _honest_count(plan, outcome)
        wrongly, rightly = rejected[:honest].sum(), rejected[honest:].sum()
        return {
            "honest_kept": honest - wrongly,
            "honest_rejected": wrongly,
            "attackers_kept": len(rejected) - honest - rightly,
            "attackers_rejected": rightly,
        }

    def table(self) -> pd.DataFrame | None:
        if not (self._rounds and self._population.sources):
            return None
        aliases, rejected = np.divmod(self.state()[2].cpu().numpy(), 2)
        return self._table(aliases, rejected=rejected.astype(bool))


class Trace(_ByRow):
    """What each participant sent, and how much of it got through."""

    name = "trace"

    def note(self, plan: Plan, outcome: Outcome) -> Record:
        if not len(rows := outcome.replies.rows):
            return {}
        finite, scaled = rows.finite(), balanced(rows.zeroed())
        is_honest = torch.arange(len(rows), device=rows.device) < _honest_count(plan, outcome)
        units = scaled.units * (finite & is_honest)
        cosines = cosines_with(scaled, scaled.rows.weighted_sum(units / units.max()))
        seen = torch.stack([scaled.lengths, cosines]).where(finite, torch.nan)
        weights = torch.full_like(cosines, torch.nan) if outcome.shares is None else outcome.shares
        self._rounds[plan.round] = torch.stack([outcome.replies.ids.double(), *seen, weights], 1)
        return {}

    def table(self) -> pd.DataFrame:
        aliases, norms, cosines, weights = self.state()[2].cpu().numpy().T
        return self._table(aliases.astype(int), norm=norms, cosine=cosines, weight=weights)


def _honest_count(plan: Plan, outcome: Outcome) -> int:
    return len(outcome.replies.honest.rows if plan.attacking else outcome.replies.rows)
