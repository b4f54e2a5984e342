"""The interface of a partition."""

from abc import abstractmethod

import numpy as np

from fedpoison.data.base import Data
from fedpoison.errors import ConfigError
from fedpoison.settings import Component


class Partition(Component):
    """How the sources share the data.

    Examples:
        >>> class InTurn(Partition):
        ...     def split(self, labels, sources, stream):
        ...         return [np.arange(first, len(labels), sources) for first in range(sources)]
    """

    kind = "partition"
    list_hint = "For lists of indices, give {'name': 'indices', 'parts': …}"

    def check(self, data: Data, sources: int) -> None:
        """Raise a ConfigError if these data cannot be shared in this way."""

    def sources(self, data: Data) -> int | None:
        """Their number, if the data decide it."""
        return None

    def keys(self, data: Data, labels: np.ndarray) -> np.ndarray:
        """What `split` is given for each datum: by default, its label."""
        return labels

    def largest(self, count: int, sources: int) -> int:
        """The most data that a source might hold."""
        return count - sources + 1

    @abstractmethod
    def split(
        self, labels: np.ndarray, sources: int, stream: np.random.Generator
    ) -> list[np.ndarray]:
        """The positions of each source's data: disjoint, and none empty."""


def require_one_label(name: str, data: Data) -> None:
    """Refuse data with a label for each token."""
    if data.label_shape:
        raise ConfigError(
            f"a {name} partition goes by each datum's label, and those of {data.title!r} have "
            "many: use iid or groups"
        )


def apportion(count: int, shares: np.ndarray) -> np.ndarray:
    """Whole numbers in these proportions, which sum to `count`."""
    edges = np.rint(count * shares.cumsum() / shares.sum()).astype(np.int64)
    return np.diff(edges, prepend=0)


def none_empty(counts: np.ndarray, least: int = 1) -> np.ndarray:
    """Each source that has under `least` data takes what it lacks from the largest, one by one."""
    for source in np.flatnonzero(counts < least):
        for _ in range(least - counts[source]):
            counts[counts.argmax()] -= 1
        counts[source] = least
    return counts


def require_classes(name: str, data: Data) -> None:
    """Refuse data that have no single class each."""
    require_one_label(name, data)
    if not data.classes:
        raise ConfigError(f"a {name} partition needs classes, and {data.title!r} has none")


def by_owner(owners: np.ndarray, sources: int, if_empty: str) -> list[np.ndarray]:
    """The positions of each source's data, from each datum's source. One with −1 is nobody's."""
    counts = np.bincount(owners + 1, minlength=sources + 1)
    if not counts[1:].all():
        raise ConfigError(if_empty.format(source=counts[1:].argmin()))
    return np.split(owners.argsort(kind="stable"), counts.cumsum()[:-1])[1:]
