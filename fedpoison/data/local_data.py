"""The data that a cohort of participants holds, and which of them it uses in each step."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch

from fedpoison.data import Samples
from fedpoison.data.batches import Batches


@dataclass(frozen=True)
class Batch:
    """`sizes` says how many consecutive data each source gives. None: each datum speaks alone."""

    samples: Samples
    sizes: Sequence[int] | None


class LocalData(ABC):
    @abstractmethod
    def at(self, step: int, present: np.ndarray | None) -> Batch:
        """Steps count from 1. `present` lists the cohort's sources that take part, if not all."""


class PerDatum(LocalData):
    """The data are those from position `start` of a pool, all of which `batches` draws from."""

    def __init__(self, samples: Samples, batches: Batches | None = None, start: int = 0) -> None:
        self._samples = samples if batches is None else samples.stored_by_row()
        self._batches, self._start = batches, start

    def at(self, step: int, present: np.ndarray | None) -> Batch:
        if self._batches is None:
            return Batch(self._samples.read(step), None)
        chosen = self._batches.at(step) - self._start
        chosen = chosen[(chosen >= 0) & (chosen < len(self._samples))]
        return Batch(self._samples.take(torch.from_numpy(chosen)).read(step), None)


class PerSource(LocalData):
    """Each source holds a run of consecutive data, and uses them all unless it has `batches`.

    `first` is the first one's number among all the sources of its `kind`.
    """

    def __init__(
        self,
        samples: Samples,
        sizes: Sequence[int],
        batches: Sequence[Batches] = (),
        *,
        kind: str = "honest",
        first: int = 0,
    ) -> None:
        self.sizes, self._kind, self._first = sizes, kind, first
        self._samples, self._batches = samples, batches
        self._starts = list(accumulate(sizes, initial=0))

    def at(self, step: int, present: np.ndarray | None) -> Batch:
        if present is None and not self._batches:
            return Batch(self._samples.read(step), self.sizes)
        sources = np.arange(len(self.sizes)) if present is None else present
        return self.batch(sources, [self.plan(s, step, None)[0] for s in sources.tolist()], step)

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
        return f"{self._kind} dropout", self._first + source

    def batch(self, sources: Iterable[int], used: Sequence[np.ndarray], step: int) -> Batch:
        """From each source, the data at these places among its own."""
        chosen = [self._starts[source] + own for source, own in zip(sources, used, strict=True)]
        samples = self._samples.take(torch.from_numpy(np.concatenate(chosen)))
        return Batch(samples.read(step), [*map(len, used)])
