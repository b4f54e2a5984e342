"""How the honest data are shared among sources."""

from abc import abstractmethod
from typing import Annotated

import numpy as np
from pydantic import Field

from fedpoison.data.base import Data
from fedpoison.errors import ConfigError
from fedpoison.settings import Component, Positive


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


class IID(Partition):
    """Shuffle and deal, in equal shares by default.

    `sizes` gives each source's relative share. `spread` is the largest share over the smallest,
    with the others in geometric progression between them.
    """

    name = "iid"
    sizes: tuple[Positive, ...] | None = None
    spread: Annotated[float, Field(ge=1)] = 1.0

    def check(self, data: Data, sources: int) -> None:
        if self.sizes is not None and len(self.sizes) != sources:
            raise ConfigError(f"partition.sizes has {len(self.sizes)} values for {sources} sources")
        if self.sizes is not None and self.spread != 1:
            raise ConfigError("give partition.sizes or partition.spread, not both")

    def largest(self, count: int, sources: int) -> int:
        return int(self._counts(count, sources).max())

    def split(
        self, labels: np.ndarray, sources: int, stream: np.random.Generator
    ) -> list[np.ndarray]:
        edges = self._counts(len(labels), sources).cumsum()[:-1]
        return np.split(stream.permutation(len(labels)), edges)

    def _counts(self, count: int, sources: int) -> np.ndarray:
        shares = np.array(self.sizes or np.geomspace(1, self.spread, sources))
        return none_empty(apportion(count, shares))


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
