import numpy as np

from fedpoison.data.base import Data
from fedpoison.data.partitions.base import Partition, require_one_label
from fedpoison.errors import ConfigError
from fedpoison.settings import PositiveCount


class Shards(Partition):
    """Sort by label, cut into equal shards, and deal `each` to a source. McMahan et al., 2017."""

    name = "shards"
    each: PositiveCount = 2

    def check(self, data: Data, sources: int) -> None:
        require_one_label(self.name, data)
        if sources * self.each > data.count:
            raise ConfigError(f"{data.count} data cannot make {sources * self.each} shards")

    def split(
        self, labels: np.ndarray, sources: int, stream: np.random.Generator
    ) -> list[np.ndarray]:
        shards = np.array_split(labels.argsort(kind="stable"), sources * self.each)
        hands = stream.permutation(len(shards)).reshape(sources, self.each)
        return [np.concatenate([shards[index] for index in hand]) for hand in hands]
