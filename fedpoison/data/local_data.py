"""The data that a cohort of participants holds, and which of them it uses in each step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.data.batches import Batches


@dataclass(frozen=True)
class Batch:
    """Each of `sources` gives so many consecutive data. Without `sizes`, each speaks alone."""

    samples: Samples
    sizes: Sequence[int] | None = None
    sources: Sequence[int] = ()

    def owners(self) -> Tensor:
        """Each datum's source or, where there are none, its own place."""
        if self.sizes is None:
            return torch.arange(len(self.samples))
        return torch.from_numpy(np.repeat(self.sources, self.sizes))

    def by_participant(self) -> list[Samples]:
        """Each one's data."""
        sizes = [1] * len(self.samples) if self.sizes is None else self.sizes
        if len(sizes) < 2:
            return [self.samples]
        return [self.samples.part(*edge) for edge in pairwise(accumulate(sizes, initial=0))]


class LocalData(ABC):
    """The data of some participants, as batches."""

    @abstractmethod
    def at(self, step: int, present: np.ndarray | None) -> Batch:
        """Steps count from 1. `present` lists the cohort's sources that take part, if not all."""


class PerDatum(LocalData):
    """Each datum is a participant. `batches` draws those of a step, where no plan does."""

    def __init__(self, samples: Samples, batches: Batches | None = None) -> None:
        self._samples, self._batches = samples, batches

    def at(self, step: int, present: np.ndarray | None) -> Batch:
        if (chosen := self._batches.at(step) if self._batches else present) is None:
            return Batch(self._samples.read(step))
        return Batch(self._samples.take(torch.from_numpy(chosen)).read(step))


class PerSource(LocalData):
    """Each source holds a run of consecutive data, and uses them all unless it has `batches`.

    `numbers` are theirs among all the sources of their `kind`.
    """

    def __init__(
        self,
        samples: Samples,
        sizes: Sequence[int],
        batches: Sequence[Batches] = (),
        *,
        kind: str = "honest",
        numbers: Sequence[int] = (),
    ) -> None:
        self.sizes, self._kind, self._numbers = sizes, kind, numbers or range(len(sizes))
        self._samples, self._batches = samples, batches
        self._starts = list(accumulate(sizes, initial=0))

    def at(self, step: int, present: np.ndarray | None) -> Batch:
        if present is None and not self._batches:
            return Batch(self._samples.read(step), self.sizes, range(len(self.sizes)))
        sources = range(len(self.sizes)) if present is None else present.tolist()
        return self.batch(sources, [self.plan(s, step, None)[0] for s in sources], step)

    def plan(self, source: int, number: int, least: int | None) -> list[np.ndarray]:
        """The places of one step's batch or, given the `least` batch, of those of an epoch."""
        if not self._batches:
            return [np.arange(self.sizes[source])]
        batches = self._batches[source]
        return [batches.at(number)] if least is None else batches.epoch(number, least)

    @property
    def is_lazy(self) -> bool:
        return self._samples.is_lazy

    def stream(self, source: int) -> tuple[str, int]:
        """Names a source's own random stream, whatever cohort it is in."""
        return f"{self._kind} dropout", self._numbers[source]

    def batch(self, sources: Sequence[int], used: Sequence[np.ndarray], step: int) -> Batch:
        """From each source, the data at these places among its own."""
        chosen = [
            self._starts[source] + places for source, places in zip(sources, used, strict=True)
        ]
        samples = self._samples.take(torch.from_numpy(np.concatenate(chosen)))
        return Batch(samples.read(step), [*map(len, used)], sources)
