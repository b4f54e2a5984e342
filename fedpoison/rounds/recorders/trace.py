"""What each participant sent in each round, and how much of it got through."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from fedpoison.gradients import Gradients
from fedpoison.gradients.angles import cosines_with
from fedpoison.gradients.magnitudes import balanced
from fedpoison.population.plan import Attendance
from fedpoison.rounds.recorders.rejections import roll

MAX_TRACED = 10_000_000  # records, of about 30 bytes each in a run's file


@dataclass(eq=False)
class Trace:
    """The rule never sees this."""

    attendance: Attendance
    _rounds: dict[int, Tensor] = field(default_factory=dict)  # alias, norm, cosine and weight

    def note(
        self, round: int, ids: Tensor, rows: Gradients, honest: int, weights: Tensor | None
    ) -> None:
        """The first `honest` rows are not the attackers'."""
        if not len(rows):
            return
        finite, scaled = rows.finite(), balanced(rows.zeroed())
        honest = len(ids) if self.attendance.attack_number(round) is None else honest
        counted = finite & (torch.arange(len(ids), device=rows.device) < honest)
        units = scaled.units * counted
        mean = scaled.rows.weighted_sum(units / units.max())
        cosines = cosines_with(scaled, mean)
        seen = torch.stack([scaled.lengths, cosines]).where(finite, torch.nan)
        weights = torch.full_like(cosines, torch.nan) if weights is None else weights
        self._rounds[round] = torch.stack([ids.double(), *seen, weights], dim=1)

    def table(self) -> pd.DataFrame:
        """As `Result.trace`."""
        rounds, counts, records = self.state()
        aliases, norms, cosines, weights = records.cpu().numpy().T
        columns = {"norm": norms, "cosine": cosines, "weight": weights}
        return roll(self.attendance, rounds, counts, aliases.astype(int), columns)

    def state(self) -> tuple[list[int], list[int], Tensor]:
        each = list(self._rounds.values())
        return list(self._rounds), [*map(len, each)], torch.cat(each or [torch.empty(0, 4)])

    def restore(self, state: Any) -> None:
        rounds, counts, records = state
        self._rounds = dict(zip(rounds, records.split(counts) if counts else (), strict=True))
