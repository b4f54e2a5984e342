import numpy as np

from fedpoison.data.base import Data
from fedpoison.data.partitions.base import Partition, apportion, none_empty, require_one_label
from fedpoison.errors import ConfigError
from fedpoison.settings import Positive

_HARMLESS = 0.05  # as an error in the sources' sizes, relative to their mean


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
        classes, proportions = [], []
        for label in np.unique(labels):
            classes.append(stream.permutation(np.flatnonzero(labels == label)))
            proportions.append(stream.dirichlet([self.alpha] * sources))
        table = _rounded([len(members) for members in classes], np.array(proportions), stream)
        owners = np.empty(len(labels), np.int64)
        for members, counts in zip(classes, table, strict=True):
            owners[members] = np.arange(sources).repeat(counts)
        counts = np.bincount(owners, minlength=sources)
        spare = counts - none_empty(counts.copy())
        shares = np.split(owners.argsort(kind="stable"), counts.cumsum()[:-1])
        given = iter(np.concatenate([s[: max(0, n)] for s, n in zip(shares, spare, strict=True)]))
        return [
            share[n:] if n >= 0 else np.array([next(given)])
            for share, n in zip(shares, spare, strict=True)
        ]


def _rounded(sizes: list[int], proportions: np.ndarray, stream: np.random.Generator) -> np.ndarray:
    """(classes, sources) counts. Each class is rounded alone, unless the errors then add up.

    They do if small classes have alike proportions, since the same sources gain from each.
    """
    quotas = np.array(sizes)[:, None] * proportions
    counts = np.array([apportion(*pair) for pair in zip(sizes, proportions, strict=True)])
    error = np.sqrt(np.mean((counts - quotas).sum(0) ** 2))
    by_chance = np.sqrt(len(sizes) / 6)  # a count lies between two edges, each of variance 1/12
    if error <= max(2 * by_chance, _HARMLESS * quotas.sum(0).mean()):
        return counts
    return _rounded_together(sizes, quotas, stream)


def _rounded_together(
    sizes: list[int], quotas: np.ndarray, stream: np.random.Generator
) -> np.ndarray:
    """What is left of a class after rounding down goes to the sources that are owed most."""
    counts, owed = np.floor(quotas).astype(np.int64), np.zeros(quotas.shape[1])
    for size, held, quota in zip(sizes, counts, quotas, strict=True):
        # The lots keep sources from taking turns, which would give whole groups the same classes.
        claims = owed + quota - held + stream.random(len(owed))
        held[np.argsort(-claims)[: size - held.sum()]] += 1
        owed += quota - held
    return counts
