"""The data that a cohort of participants holds, and which of them it uses in each step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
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
            return Batch(self._samples, None)
        chosen = self._batches.at(step) - self._start
        chosen = chosen[(chosen >= 0) & (chosen < len(self._samples))]
        return Batch(self._samples.take(torch.from_numpy(chosen)), None)


class PerSource(LocalData):
    """Each source holds a run of consecutive data, and uses them all unless it has `batches`."""

    def __init__(
        self, samples: Samples, sizes: Sequence[int], batches: Sequence[Batches] = ()
    ) -> None:
        self._samples, self._sizes, self._batches = samples, sizes, batches
        self._starts = list(accumulate(sizes, initial=0))

    def at(self, step: int, present: np.ndarray | None) -> Batch:
        if present is None and not self._batches:
            return Batch(self._samples, self._sizes)
        sources = range(len(self._sizes)) if present is None else present
        chosen = [self._starts[source] + self._used(source, step) for source in sources]
        return Batch(
            self._samples.take(torch.from_numpy(np.concatenate(chosen))), [*map(len, chosen)]
        )

    def _used(self, source: int, step: int) -> np.ndarray:
        return self._batches[source].at(step) if self._batches else np.arange(self._sizes[source])
