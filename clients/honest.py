"""Honest clients. Each hosts a cohort of participants, and answers with one row for each."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.data.batches import Batches
from fedpoison.gradients import Dense, Gradients
from fedpoison.models import Learner


class HonestClient(ABC):
    @abstractmethod
    def gradients(self, parameters: Tensor, round: int) -> Gradients: ...


class DatumClient(HonestClient):
    """Each datum of `cohort` is a participant. A `batch` is drawn from all cohorts together."""

    def __init__(
        self, learner: Learner, train: Samples, cohort: range, *, batch: int | None, seed: int
    ) -> None:
        self._learner, self._cohort = learner, cohort
        self._samples = learner.encode(train.part(cohort.start, cohort.stop))
        self._batches = None
        if batch is not None:
            self._batches = Batches(len(train), batch, seed)
            self._samples = _stored_by_row(self._samples)

    def gradients(self, parameters: Tensor, round: int) -> Gradients:
        samples = self._samples
        if self._batches is not None:
            chosen = self._batches.at(round) - self._cohort.start
            samples = samples.take(
                torch.from_numpy(chosen[(chosen >= 0) & (chosen < len(samples))])
            )
        return self._learner.gradients(parameters, samples)


class SourceClient(HonestClient):
    """Each source sends the mean gradient of its data, or of `batch` of them.

    `holdings` gives the positions in `train` of each source's data, by the source's number.
    """

    def __init__(
        self,
        learner: Learner,
        train: Samples,
        holdings: Mapping[int, np.ndarray],
        *,
        batch: int | None,
        seed: int,
    ) -> None:
        self._learner = learner
        positions = torch.from_numpy(np.concatenate(list(holdings.values())))
        self._samples = _stored_by_row(learner.encode(train.take(positions)))
        self._sizes = [len(held) for held in holdings.values()]
        self._batches = [
            Batches(len(held), batch, seed, source) for source, held in holdings.items() if batch
        ]

    def gradients(self, parameters: Tensor, round: int) -> Gradients:
        samples, sizes = self._samples, self._sizes
        if self._batches:
            starts = accumulate(sizes[:-1], initial=0)
            chosen = [start + b.at(round) for start, b in zip(starts, self._batches, strict=True)]
            samples = samples.take(torch.from_numpy(np.concatenate(chosen)))
            sizes = [len(batches) for batches in self._batches]
        return Dense(self._learner.mean_gradients(parameters, samples, sizes))


def _stored_by_row(samples: Samples) -> Samples:
    return Samples(samples.inputs.contiguous(), samples.labels)
