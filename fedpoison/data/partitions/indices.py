from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from fedpoison.data.arrays import Arrays
from fedpoison.data.base import Data
from fedpoison.data.partitions.base import Partition, by_owner
from fedpoison.errors import ConfigError, brief
from fedpoison.settings.plugins.digests import digest

EMPTIED = (
    "source {source} has no datum left, once the test set and any validation data are held out"
)


def _parts(given: Any) -> tuple[np.ndarray, ...]:
    wanted = "partition.parts must be a list of integers for each source, such as [[0, 1], [2, 3]]"
    if not isinstance(given, list | tuple | np.ndarray) or not len(given):
        raise ConfigError(f"{wanted}, not {brief(given)}")
    parts = tuple(np.asarray(sorted(part) if isinstance(part, set) else part) for part in given)
    for source, part in enumerate(parts):
        if part.ndim != 1 or part.dtype.kind not in "iu" or not len(part):
            raise ConfigError(f"{wanted}, but that of source {source} is {brief(given[source])}")
    return tuple(part.astype(np.int64) for part in parts)


class Indices(Partition):
    """A list for each source in `parts`, with the places of its data as you gave them, from 0.

    A datum that is in no list is not trained on.
    """

    name = "indices"
    unshown = ("parts",)
    parts: Annotated[Any, BeforeValidator(_parts)]

    def sources(self, data: Data) -> int:
        return len(self.parts)

    def check(self, data: Data, sources: int) -> None:
        if sources != len(self.parts):
            raise ConfigError(
                f"sources = {sources}, but the partition has {len(self.parts)} parts: leave it out"
            )
        listed, count = np.concatenate(self.parts), _given(data)
        if len(beyond := listed[(listed < 0) | (listed >= count)]):
            raise ConfigError(
                f"the partition lists datum {beyond[0]}, but they run from 0 to {count - 1}"
            )
        if (counts := np.bincount(listed)).max() > 1:
            raise ConfigError(f"the partition lists datum {counts.argmax()} twice")

    def keys(self, data: Data, labels: np.ndarray) -> np.ndarray:
        owners = np.full(_given(data), -1)
        for source, part in enumerate(self.parts):
            owners[part] = source
        return owners[data.origins()[: len(labels)]]

    def largest(self, count: int, sources: int) -> int:
        return max(map(len, self.parts))

    def split(
        self, labels: np.ndarray, sources: int, stream: np.random.Generator
    ) -> list[np.ndarray]:
        return by_owner(labels, sources, EMPTIED)

    def describe(self) -> dict[str, Any]:
        return {"name": self.title, "content": digest(list(self.parts))}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Indices) and self.describe() == other.describe()


def _given(data: Data) -> int:
    return len(data.labels) if isinstance(data, Arrays) else data.count
