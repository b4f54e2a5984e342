import numpy as np

from fedpoison.data.base import Data
from fedpoison.data.partitions.base import Partition, by_owner
from fedpoison.errors import ConfigError


class ByGroup(Partition):
    """One source for each of the data's own groups, such as a speaker or a hospital."""

    name = "groups"

    def sources(self, data: Data) -> int:
        if (groups := data.grouping()) is None:
            raise ConfigError(
                f"partition 'groups' needs data that have them, and {data.title!r} have none: "
                "give one for each datum, as in Arrays(inputs=…, labels=…, groups=…)"
            )
        return len(groups.names)

    def check(self, data: Data, sources: int) -> None:
        if sources != (count := self.sources(data)):
            raise ConfigError(
                f"sources = {sources}, but the data have {count} groups: leave it out, or give "
                "partition = 'iid' to ignore the groups"
            )

    def keys(self, data: Data, labels: np.ndarray) -> np.ndarray:
        groups = data.grouping()
        assert groups is not None
        return groups.train[: len(labels)]

    def split(
        self, labels: np.ndarray, sources: int, stream: np.random.Generator
    ) -> list[np.ndarray]:
        return by_owner(labels, sources, "validation takes all the data of a group: hold out fewer")
