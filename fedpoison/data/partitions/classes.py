import numpy as np

from fedpoison.data.base import Data
from fedpoison.data.partitions.base import Partition, by_owner, require_classes
from fedpoison.errors import ConfigError
from fedpoison.settings import PositiveCount


class Classes(Partition):
    """Each source has exactly `each` classes, and a class is shared evenly by those who have it.

    All classes have equally many sources, as nearly as can be. Li et al., 2022.
    """

    name = "classes"
    each: PositiveCount = 2

    def check(self, data: Data, sources: int) -> None:
        require_classes(self.name, data)
        if self.each > (data.classes or 0):
            raise ConfigError(f"partition.each = {self.each}, but there are {data.classes} classes")

    def split(
        self, labels: np.ndarray, sources: int, stream: np.random.Generator
    ) -> list[np.ndarray]:
        classes, sizes = np.unique(labels, return_counts=True)
        if not self.each <= len(classes) <= sources * self.each:
            raise ConfigError(
                f"{sources} sources with {self.each} classes each cannot share the {len(classes)} "
                "classes that the data have"
            )
        holders: list[list[int]] = [[] for _ in classes]
        held = np.zeros(len(classes))
        for source in range(sources):
            lots = np.where(held < sizes, held + stream.random(len(classes)), np.inf)
            if np.isinf(lots[hand := lots.argsort()[: self.each]]).any():
                raise ConfigError(
                    f"the data are too few to give {sources} sources {self.each} classes each"
                )
            held[hand] += 1
            for place in hand:
                holders[place].append(source)
        owners = np.empty(len(labels), np.int64)
        for label, theirs in zip(classes, holders, strict=True):
            members = stream.permutation(np.flatnonzero(labels == label))
            owners[members] = np.resize(stream.permutation(theirs), len(members))
        return by_owner(owners, sources, "")
