"""The honest client. It hosts a cohort of participants, and answers with one row for each."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from fedpoison.data.local_data import LocalData
from fedpoison.gradients import Dense
from fedpoison.population.plan import Attendance
from fedpoison.training.momentum import Momentum
from fedpoison.training.reply import Reply
from fedpoison.training.send import Sender
from fedpoison.training.trainer import Trainer


@dataclass(kw_only=True, eq=False)
class HonestClient:
    """`state` holds its sources' momentum, and what their `send` remembers."""

    cohort: range
    data: LocalData
    attendance: Attendance
    trainer: Trainer
    momentum: Momentum
    sender: Sender
    state: dict[str, Any] = field(default_factory=dict)

    def reply(self, parameters: Tensor, round: int) -> Reply:
        present = self.attendance.sources_in(self.cohort, round)
        if present is not None and not len(present):
            return Reply(Dense(parameters.new_empty(0, len(parameters))))
        trained = self.trainer.train(parameters, round, self.data, present)
        smoothed = self.momentum.smoothed(trained, self.state, present)
        sources = self.cohort if present is None else (present + self.cohort.start).tolist()
        return self.sender.sent(smoothed, self.state, sources, round)
