"""Momentum that each source keeps from round to round."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.gradients import Dense
from fedpoison.gradients.convert import rows_of
from fedpoison.training.reply import Reply


@dataclass(frozen=True)
class Momentum:
    """A source sends m ← β·m + (1 − β)·row in place of its row, from m = 0."""

    beta: float

    def smoothed(self, reply: Reply, state: dict[str, Any], present: np.ndarray | None) -> Reply:
        """`state` keeps m: as one matrix or, under sampling, for each source that has come."""
        if not self.beta:
            return reply
        rows = rows_of(reply.rows)  # a trainer's own, which nobody else has seen
        if present is None and isinstance(state.get("momentum"), dict):  # they have been sampled
            present = np.arange(len(rows))
        if present is None:
            earlier = state["momentum"] if "momentum" in state else torch.zeros_like(rows)
            state["momentum"] = rows.lerp_(earlier, self.beta)
            return replace(reply, rows=Dense(rows))
        if isinstance(kept := state.setdefault("momentum", {}), Tensor):  # all came, so far
            kept = state["momentum"] = dict(enumerate(kept))
        zero, sources = rows.new_zeros(rows.shape[1]), present.tolist()
        rows.lerp_(torch.stack([kept.get(source, zero) for source in sources]), self.beta)
        kept |= {source: row.clone() for source, row in zip(sources, rows, strict=True)}
        return replace(reply, rows=Dense(rows))
