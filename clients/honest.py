"""The honest client. It hosts a cohort of participants, and answers with one row for each."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from fedpoison.data.local_data import LocalData
from fedpoison.gradients import Dense, Gradients
from fedpoison.training.trainer import Trainer

Attendance = Callable[[int], np.ndarray | None]
"""Which of a cohort's sources take part in a round. None means all."""


class HonestClient:
    def __init__(
        self, trainer: Trainer, local_data: LocalData, participants: int, attendance: Attendance
    ) -> None:
        self.state: dict[str, Any] = {}
        self._trainer, self._local_data = trainer, local_data
        self._participants, self._attendance = participants, attendance

    def gradients(self, parameters: Tensor, round: int) -> Gradients:
        present = self._attendance(round)
        if present is not None and not len(present):
            return Dense(parameters.new_empty(0, len(parameters)))
        gradients = self._trainer.gradients(
            parameters, round, lambda step: self._local_data.at(step, present)
        )
        return self._trainer.smoothed(gradients, self.state, present, self._participants)
