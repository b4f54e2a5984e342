from itertools import islice

import numpy as np
from scipy.special import softmax

from fedpoison.data.base import Data
from fedpoison.data.partitions.base import Partition, apportion, none_empty, require_classes
from fedpoison.errors import ConfigError
from fedpoison.settings import Positive, PositiveCount

_HARMLESS = 0.05  # as an error in the sources' sizes, relative to their mean


class Dirichlet(Partition):
    """Each class is shared in proportions drawn from Dirichlet(alpha): the lower, the more skewed.

    A source with under `least` data takes what it lacks from the largest. If it is `balanced`, the
    sources are of one size, and each draws its own mix of classes instead. Hsu et al., 2019.
    """

    name = "dirichlet"
    alpha: Positive = 1.0
    balanced: bool = False
    least: PositiveCount = 1

    def check(self, data: Data, sources: int) -> None:
        require_classes(self.name, data)
        self._check_size(data.count, sources)

    def largest(self, count: int, sources: int) -> int:
        return -(-count // sources) if self.balanced else count - (sources - 1) * self.least

    def _check_size(self, count: int, sources: int) -> None:
        if sources * self.least > count:
            raise ConfigError(f"{count:,} data cannot give {sources:,} sources {self.least:,} each")

    def split(
        self, labels: np.ndarray, sources: int, stream: np.random.Generator
    ) -> list[np.ndarray]:
        self._check_size(len(labels), sources)  # which validation data may have made fewer
        classes, proportions = [], []
        for label in np.unique(labels):
            classes.append(stream.permutation(np.flatnonzero(labels == label)))
            proportions.append(stream.dirichlet([self.alpha] * sources))
        sizes = [len(members) for members in classes]
        if self.balanced:
            table = _of_equal_sizes(np.array(sizes), sources, self.alpha, stream)
        else:
            table = _rounded(sizes, np.array(proportions), stream)
        owners = np.empty(len(labels), np.int64)
        for members, counts in zip(classes, table, strict=True):
            owners[members] = np.arange(sources).repeat(counts)
        counts = np.bincount(owners, minlength=sources)
        spare = counts - none_empty(counts.copy(), self.least)
        shares = np.split(owners.argsort(kind="stable"), counts.cumsum()[:-1])
        given = iter(np.concatenate([s[: max(0, n)] for s, n in zip(shares, spare, strict=True)]))
        return [
            share[n:] if n >= 0 else np.append(share, [*islice(given, -n)])
            for share, n in zip(shares, spare, strict=True)
        ]


def _of_equal_sizes(
    sizes: np.ndarray, sources: int, alpha: float, stream: np.random.Generator
) -> np.ndarray:
    """(classes, sources) counts. Where a class has run out, a source goes on with its others."""
    counts, left = np.zeros((len(sizes), sources), np.int64), sizes.copy()
    for source, wanted in enumerate(apportion(int(sizes.sum()), np.ones(sources))):
        # As logarithms, since at a small alpha all proportions but one would round to 0.
        leanings = (
            np.log(stream.gamma(alpha + 1, size=len(sizes)))
            - stream.exponential(size=len(sizes)) / alpha
        )
        while lacking := wanted - counts[:, source].sum():
            mix = softmax(np.where(left > 0, leanings, -np.inf))
            taken = np.minimum(stream.multinomial(lacking, mix), left)
            counts[:, source] += taken
            left -= taken
    return counts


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
