"""The interface of a partition."""

from abc import abstractmethod

import numpy as np

from fedpoison.data.base import Data
from fedpoison.settings import Component


class Partition(Component):
    kind = "partition"

    def check(self, data: Data, sources: int) -> None:
        """Raise a ConfigError if these data cannot be shared in this way."""

    def largest(self, count: int, sources: int) -> int:
        """The most data that a source might hold."""
        return count - sources + 1

    @abstractmethod
    def split(
        self, labels: np.ndarray, sources: int, stream: np.random.Generator
    ) -> list[np.ndarray]:
        """The positions of each source's data: disjoint, complete, and none empty."""


def apportion(count: int, shares: np.ndarray) -> np.ndarray:
    """Whole numbers in these proportions, which sum to `count`."""
    edges = np.rint(count * shares.cumsum() / shares.sum()).astype(np.int64)
    return np.diff(edges, prepend=0)


def none_empty(counts: np.ndarray) -> np.ndarray:
    """Each source without data takes one datum from the largest."""
    for source in np.flatnonzero(counts == 0):
        counts[counts.argmax()] -= 1
        counts[source] = 1
    return counts
