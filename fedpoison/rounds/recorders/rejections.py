"""Whose rows a rule has rejected, set against who attacked. The rule never sees this."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fedpoison.population.plan import Attendance
from fedpoison.support.records import Record

_NOBODY = Attendance(seed=0, participants=0, poisons=0)


@dataclass(eq=False)
class Rejections:
    """An attacker that behaves in a round counts as honest in it.

    Each row's fate is kept only `by_source`, since data may be participants by the million.
    """

    attendance: Attendance = _NOBODY
    by_source: bool = False
    _rounds: dict[int, Tensor] = field(default_factory=dict)  # 2·alias, plus 1 if rejected

    @property
    def begun(self) -> bool:
        """Whether the rule has ever said which rows it rejects."""
        return bool(self._rounds)

    def note(self, round: int, ids: Tensor, honest: int, rejected: Tensor) -> Record:
        """The round's counts. The first `honest` rows are not the attackers'."""
        kept = slice(None if self.by_source else 0)
        self._rounds[round] = (2 * ids[kept] + rejected[kept]).int()
        honest = len(ids) if self.attendance.attack_number(round) is None else honest
        wrongly, rightly = rejected[:honest].sum(), rejected[honest:].sum()
        return {
            "honest_kept": honest - wrongly,
            "honest_rejected": wrongly,
            "attackers_kept": len(ids) - honest - rightly,
            "attackers_rejected": rightly,
        }

    def table(self) -> pd.DataFrame | None:
        """As `Result.rejections`."""
        if not (self._rounds and self.by_source):
            return None
        rounds, counts, fates = self.state()
        aliases, rejected = np.divmod(fates.cpu().numpy(), 2)
        return roll(self.attendance, rounds, counts, aliases, {"rejected": rejected.astype(bool)})

    def state(self) -> tuple[list[int], list[int], Tensor]:
        each = list(self._rounds.values())
        return list(self._rounds), [*map(len, each)], torch.cat(each or [torch.empty(0)])

    def restore(self, state: Any) -> None:
        rounds, counts, fates = state
        self._rounds = dict(zip(rounds, fates.split(counts) if counts else (), strict=True))


def roll(
    attendance: Attendance,
    rounds: list[int],
    counts: list[int],
    aliases: np.ndarray,
    columns: dict[str, np.ndarray],
) -> pd.DataFrame:
    """Who sent each of so many rows in each round, beside what else is known of them."""
    sources = attendance.aliases.argsort()[aliases]
    attacks = np.array([attendance.attack_number(round) is not None for round in rounds], bool)
    attacker = np.isin(sources, attendance.attackers)
    who = {
        "round": np.repeat(rounds, counts).astype(np.int32),
        "source": sources.astype(np.int32),
        "attacker": attacker,
        "attacking": attacker & np.repeat(attacks, counts),
    }
    return pd.DataFrame(who | columns).sort_values(["round", "source"], ignore_index=True)
