import numpy as np

from fedpoison.data.base import Data
from fedpoison.data.partitions.base import Partition, apportion, none_empty, require_one_label
from fedpoison.errors import ConfigError
from fedpoison.settings import Positive


class Dirichlet(Partition):
    """Each class is shared in proportions drawn from Dirichlet(alpha): the lower, the more skewed.

    A source that gets nothing takes one datum from the largest. Hsu et al., 2019.
    """

    name = "dirichlet"
    alpha: Positive = 1.0

    def check(self, data: Data, sources: int) -> None:
        require_one_label(self.name, data)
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
