"""How the honest data are shared among sources."""

from abc import abstractmethod
from typing import Annotated

import numpy as np
from pydantic import Field

from fedpoison.data.base import Data
from fedpoison.errors import ConfigError
from fedpoison.settings import Component, Positive, PositiveCount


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


class Dirichlet(Partition):
    """Each class is shared in proportions drawn from Dirichlet(alpha): the lower, the more skewed.

    A source that gets nothing takes one datum from the largest. Hsu et al., 2019.
    """

    name = "dirichlet"
    alpha: Positive = 1.0

    def check(self, data: Data, sources: int) -> None:
        if not data.classes:
            raise ConfigError(f"a dirichlet partition needs classes, and {data.title!r} has none")

    def split(
        self, labels: np.ndarray, sources: int, stream: np.random.Generator
    ) -> list[np.ndarray]:
        owners = np.empty(len(labels), np.int64)
        for label in np.unique(labels):
            members = stream.permutation(np.flatnonzero(labels == label))
            counts = apportion(len(members), stream.dirichlet([self.alpha] * sources))
            owners[members] = np.arange(sources).repeat(counts)
        counts = np.bincount(owners, minlength=sources)
        spare = counts - none_empty(counts.copy())
        shares = np.split(owners.argsort(kind="stable"), counts.cumsum()[:-1])
        given = iter(np.concatenate([s[: max(0, n)] for s, n in zip(shares, spare, strict=True)]))
        return [
            share[n:] if n >= 0 else np.array([next(given)])
            for share, n in zip(shares, spare, strict=True)
        ]


class Shards(Partition):
    """Sort by label, cut into equal shards, and deal `each` to a source. McMahan et al., 2017."""

    name = "shards"
    each: PositiveCount = 2

    def check(self, data: Data, sources: int) -> None:
        if sources * self.each > data.count:
            raise ConfigError(f"{data.count} data cannot make {sources * self.each} shards")

    def split(
        self, labels: np.ndarray, sources: int, stream: np.random.Generator
    ) -> list[np.ndarray]:
        shards = np.array_split(labels.argsort(kind="stable"), sources * self.each)
        hands = stream.permutation(len(shards)).reshape(sources, self.each)
        return [np.concatenate([shards[index] for index in hand]) for hand in hands]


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
