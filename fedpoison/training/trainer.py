"""What a client does with its data in a round, be they honest or poisoned."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.data.local_data import Batch, LocalData
from fedpoison.gradients import Dense
from fedpoison.models.base import Learner
from fedpoison.training.local import Local
from fedpoison.training.reply import Reply


@dataclass(frozen=True, kw_only=True)
class Tampering:
    """How attackers change their training.

    `data` gives what to train on in place of a batch. `gradients` takes their (n, d) local
    parameters and gradients, and gives the gradients to follow. `parameters` takes those after a
    step, and gives the ones to go on from. `local` gives their own settings for the honest ones.
    """

    data: Callable[[Batch], Samples] | None = None
    gradients: Callable[[Tensor, Tensor], Tensor] | None = None
    parameters: Callable[[Tensor], Tensor] | None = None
    local: Callable[[Local], Local] | None = None


HONEST = Tampering()


@dataclass(frozen=True)
class Trainer(ABC):
    """Turns participants' data into their rows."""

    learner: Learner

    @abstractmethod
    def train(
        self,
        parameters: Tensor,
        round: int,
        data: LocalData,
        present: np.ndarray | None = None,
        tampering: Tampering = HONEST,
    ) -> Reply:
        """A row for each participant of `data`, or for its sources that are `present`."""

    @abstractmethod
    def rate(self, round: int) -> float:
        """Of a local step."""

    @property
    @abstractmethod
    def row_rate(self) -> float:
        """A participant's model is the global one, less this times its row."""


@dataclass(frozen=True)
class GradientTrainer(Trainer):
    """A source takes `steps` steps of SGD, and sends the sum of their gradients.

    A server that steps at `lr` on their mean gets the unweighted mean of the local models.
    """

    steps: int
    lr: float

    def train(
        self,
        parameters: Tensor,
        round: int,
        data: LocalData,
        present: np.ndarray | None = None,
        tampering: Tampering = HONEST,
    ) -> Reply:
        local, total = parameters, None
        for step in range((round - 1) * self.steps + 1, round * self.steps + 1):
            batch, self.learner.step = data.at(step, present), step
            samples = tampering.data(batch) if tampering.data else batch.samples
            if batch.sizes is None:
                per_datum = self.learner.gradients(parameters, samples)
                if not (tampering.gradients or tampering.parameters):
                    return Reply(per_datum)
                rows = per_datum.dense()
            else:
                if total is not None:
                    local = parameters - self.lr * total
                rows = self.learner.mean_gradients(local, samples, batch.sizes)
            if tampering.gradients:
                rows = tampering.gradients(local.expand_as(rows).clone(), rows)
            total = rows if total is None else total + rows
            if tampering.parameters:
                stepped = parameters - self.lr * total
                total = total + (stepped - tampering.parameters(stepped.clone())) / self.lr
        assert total is not None
        return Reply(Dense(total))

    def rate(self, round: int) -> float:
        return self.lr

    @property
    def row_rate(self) -> float:
        return self.lr
