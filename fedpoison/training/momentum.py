"""Momentum that each source keeps from round to round."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from fedpoison.gradients import Dense
from fedpoison.gradients.convert import rows_of
from fedpoison.training.reply import Reply


@dataclass(frozen=True)
class Momentum:
    """A source sends m ← β·m + (1 − β)·row in place of its row, from m = 0."""

    beta: float
    sources: int

    def smoothed(self, reply: Reply, state: dict[str, Any], present: np.ndarray | None) -> Reply:
        """`state` keeps m."""
        if not self.beta:
            return reply
        rows = rows_of(reply.rows)  # a trainer's own, which nobody else has seen
        if "momentum" not in state:
            state["momentum"] = rows.new_zeros(self.sources, rows.shape[1])
        if present is None:
            state["momentum"] = rows.lerp_(state["momentum"], self.beta)
        else:
            index = torch.from_numpy(present)
            state["momentum"][index] = rows.lerp_(state["momentum"][index], self.beta)
        return replace(reply, rows=Dense(rows))
