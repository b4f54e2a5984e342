"""FedPer: some layers stay with each source."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import BeforeValidator, Field

from fedpoison.algorithms.base import Algorithm
from fedpoison.errors import unknown
from fedpoison.models.base import Layout

Patterns = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    Field(min_length=1),
]


class FedPer(Algorithm):
    """What `personal` matches stays with each source, and FedAvg trains the rest.

    A pattern is a layer's name, or one such as "head.*". By default it is the last layer that is
    trained. Arivazhagan et al., 2019.
    """

    name = "fedper"
    personal: Patterns | None = None

    def kept(self, layout: Layout) -> Collection[str]:
        layer, _, own = list(layout.trained)[-1].rpartition(".")
        patterns = self.personal or [layer or own]
        return [name for pattern in patterns for name in _matching(pattern, layout)]


def _matching(pattern: str, layout: Layout) -> list[str]:
    names = [n for n in layout.shapes if fnmatchcase(n, pattern) or n.startswith(f"{pattern}.")]
    if not names:
        raise unknown("personal parameter", pattern, layout.trained)
    return names
