"""What a client does with its data in a round, be they honest or poisoned."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.data.local_data import Batch
from fedpoison.gradients import Dense, Gradients
from fedpoison.gradients.convert import rows_of
from fedpoison.models.base import Learner

Adjust = Callable[[Tensor, Tensor], Tensor]
"""From the sources' (n, d) local parameters and gradients, to the gradients that they follow."""


@dataclass(frozen=True)
class Trainer:
    """A source takes `local_steps` steps of SGD, and sends the sum of their gradients.

    A server that steps at `local_lr` on their mean gets the unweighted mean of the local models.
    With `momentum` β, a source sends m ← β·m + (1 − β)·g instead, from m = 0.
    """

    learner: Learner
    local_steps: int = 1
    local_lr: float = 0.0
    momentum: float = 0.0

    def gradients(
        self,
        parameters: Tensor,
        round: int,
        batch_at: Callable[[int], Batch],
        adjust: Adjust | None = None,
    ) -> Gradients:
        local, total = parameters, None
        for step in range((round - 1) * self.local_steps + 1, round * self.local_steps + 1):
            batch, self.learner.step = batch_at(step), step
            if batch.sizes is None:
                per_datum = self.learner.gradients(parameters, batch.samples)
                if adjust is None:
                    return per_datum
                rows = per_datum.dense()
            else:
                if total is not None:
                    local = parameters - self.local_lr * total
                rows = self.learner.mean_gradients(local, batch.samples, batch.sizes)
            if adjust is not None:
                rows = adjust(local.expand_as(rows).clone(), rows)
            total = rows if total is None else total + rows
        assert total is not None
        return Dense(total)

    def smoothed(
        self, gradients: Gradients, state: dict[str, Any], present: np.ndarray | None, count: int
    ) -> Gradients:
        """With momentum, which `state` keeps for each of `count` sources, present or not."""
        if not self.momentum:
            return gradients
        rows = rows_of(gradients)  # this trainer's own, which nobody else has seen
        if "momentum" not in state:
            state["momentum"] = rows.new_zeros(count, gradients.dim)
        if present is None:
            state["momentum"] = rows.lerp_(state["momentum"], self.momentum)
        else:
            index = torch.from_numpy(present)
            state["momentum"][index] = rows.lerp_(state["momentum"][index], self.momentum)
        return Dense(rows)
