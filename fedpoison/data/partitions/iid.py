from typing import Annotated

import numpy as np
from pydantic import Field

from fedpoison.data.base import Data
from fedpoison.data.partitions.base import Partition, apportion, none_empty
from fedpoison.errors import ConfigError
from fedpoison.settings import Positive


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
