"""The data that a cohort of participants holds, and which of them it uses in each step."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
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
        used = [
            self._batches[s].at(step) if self._batches else self._all(s) for s in sources.tolist()
        ]
        return self._batch(sources, used, step)

    def epoch(self, number: int, sources: np.ndarray, least: int) -> Iterator[Batch]:
        """One pass over the data of some sources that hold equally many. Epochs count from 1."""
        batches = self._batches
        plans = [batches[s].epoch(number, least) if batches else [self._all(s)] for s in sources]
        return (self._batch(sources, used, number) for used in zip(*plans, strict=True))

    def stream(self, source: int) -> tuple[str, int]:
        """Names a source's own random stream, whatever cohort it is in."""
        return f"{self._kind} dropout", self._first + source

    def _all(self, source: int) -> np.ndarray:
        return np.arange(self.sizes[source])

    def _batch(self, sources: np.ndarray, used: Sequence[np.ndarray], step: int) -> Batch:
        chosen = [self._starts[source] + own for source, own in zip(sources, used, strict=True)]
        samples = self._samples.take(torch.from_numpy(np.concatenate(chosen)))
        return Batch(samples.read(step), [*map(len, used)])
