"""What a client does with its data in a round, be they honest or poisoned."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.data.local_data import Batch, LocalData
from fedpoison.gradients import Dense, Gradients
from fedpoison.models.base import Learner
from fedpoison.training.augment import Augmenter


@dataclass(frozen=True, kw_only=True)
class Tampering:
    """How attackers change their training.

    `data` gives what to train on in place of a batch. `gradients` takes their (n, d) local
    parameters and gradients, and gives the gradients to follow. `parameters` takes those after a
    step, and gives the ones to go on from.
    """

    data: Callable[[Batch], Samples] | None = None
    gradients: Callable[[Tensor, Tensor], Tensor] | None = None
    parameters: Callable[[Tensor], Tensor] | None = None

    def samples(self, batch: Batch) -> Samples:
        return self.data(batch) if self.data else batch.samples


HONEST = Tampering()


class Job(NamedTuple):
    """One round's training, for each participant of `data` or for those that are `present`."""

    parameters: Tensor
    round: int
    data: LocalData
    present: np.ndarray | None = None
    tampering: Tampering = HONEST
    start: Tensor | None = None  # (n, d): each one's model, in place of `parameters`
    correction: Tensor | None = None  # (n, d): what each adds to its gradient in every step
    proximal: float | None = None  # the pull toward `parameters`, in place of the recipe's
    buffers: Tensor | None = None  # (n, b): each one's own, in place of the global ones


@dataclass(frozen=True)
class Trainer(ABC):
    """Turns participants' data into their rows."""

    learner: Learner
    augmenter: Augmenter | None

    def augmented(self, samples: Samples, round: int, step: int) -> Samples:
        """After any attack has poisoned them. `step` counts within the round."""
        return self.augmenter(samples, round, step) if self.augmenter else samples

    @abstractmethod
    def train(self, job: Job) -> tuple[Gradients, dict[str, Tensor]]:
        """Their rows, and the parts of a reply that training gives beside them."""

    @abstractmethod
    def batches(self, job: Job) -> Iterator[Batch]:
        """Those of the round, or of its first epoch."""

    @abstractmethod
    def step_counts(self, sizes: Tensor) -> Tensor:
        """Of sources with so many data."""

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

    def train(self, job: Job) -> tuple[Gradients, dict[str, Tensor]]:
        tampering, total = job.tampering, None
        local = start = job.parameters if job.start is None else job.start
        for step, batch in enumerate(self.batches(job)):
            samples = self.augmented(tampering.samples(batch), job.round, step)
            if batch.sizes is None:
                per_datum = self.learner.gradients(start, samples)
                if not (tampering.gradients or tampering.parameters):
                    return per_datum, {}
                rows = per_datum.dense()
            else:
                if total is not None:
                    local = start - self.lr * total
                rows = self.learner.mean_gradients(local, samples, batch.sizes)
            if job.correction is not None:
                rows = rows + job.correction
            if job.proximal:
                rows = rows + job.proximal * (local - job.parameters)
            if tampering.gradients:
                rows = tampering.gradients(local.expand_as(rows).clone(), rows)
            total = rows if total is None else total + rows
            if tampering.parameters:
                stepped = start - self.lr * total
                total = total + (stepped - tampering.parameters(stepped.clone())) / self.lr
        assert total is not None
        return Dense(total), {}

    def batches(self, job: Job) -> Iterator[Batch]:
        for step in range((job.round - 1) * self.steps + 1, job.round * self.steps + 1):
            self.learner.step = step
            yield job.data.at(step, job.present)

    def step_counts(self, sizes: Tensor) -> Tensor:
        return torch.full_like(sizes, self.steps)

    def rate(self, round: int) -> float:
        return self.lr

    @property
    def row_rate(self) -> float:
        return self.lr
