"""What a run leaves behind."""

from dataclasses import dataclass, field
from typing import Literal

import pandas as pd
from torch import Tensor

Status = Literal["converged", "unconverged", "diverged"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """`history` has a row for each round, from round 0, which is the untrained model."""

    status: Status
    metrics: dict[str, float]
    parameters: Tensor = field(repr=False)
    history: pd.DataFrame = field(repr=False)

    @property
    def rounds(self) -> int:
        """The number of rounds that were run."""
        return int(self.history.index[-1])

    @property
    def untrained(self) -> dict[str, float]:
        """The metrics before the first round."""
        return {name: float(self.history[name].iloc[0]) for name in self.metrics}
