"""A torch Dataset that is read batch by batch, so that its random transforms act anew each time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import InstanceOf
from torch import Tensor
from torch.utils.data import IterableDataset, TensorDataset

from fedpoison.data.arrays import Arrays, as_numbers, unnamed
from fedpoison.data.base import EXAMPLES, Dataset, Samples
from fedpoison.data.collation import Collated, Collation, joined
from fedpoison.data.fields import Field, fields_of
from fedpoison.errors import ConfigError
from fedpoison.gradients.forms.features import Features
from fedpoison.settings.plugins.digests import digest
from fedpoison.settings.plugins.holdings import Holdings
from fedpoison.support.reads import Reads, covered, stamps, unwatched
from fedpoison.support.streams import globally_seeded, holding

_CHUNK = 256
_TEST = 0  # as a step: training counts from 1


@dataclass(frozen=True)
class Reader:
    """Reads a Dataset. Each datum has its own random numbers, whatever is read with it."""

    dataset: Any
    holdings: Holdings
    collation: Collation

    def __call__(self, places: Sequence[int], seed: int = 0, step: int = _TEST) -> Collated:
        items = []
        with holding(self.holdings.generators), globally_seeded(seed, "transforms", step) as reseed:
            for place in places:
                reseed(place)
                items.append(self.dataset[place])
            return self.collation(items)


def _spread(count: int) -> list[int]:
    return np.unique(np.linspace(0, count - 1, _CHUNK).astype(int)).tolist()


def is_random(read: Reader) -> bool:
    """Whether a spread of its data differ from one reading to the next."""
    dataset = read.dataset
    if isinstance(dataset, IterableDataset) or type(dataset) is TensorDataset or not len(dataset):
        return False
    first, second = (read(_spread(len(dataset)), step=step) for step in (1, 2))
    pairs = zip(_arrays(first), _arrays(second), strict=True)
    return not all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


def _arrays(collated: Collated) -> list[np.ndarray]:
    return [*collated.inputs.values(), collated.labels]


class LazySamples(Samples):
    """Only the labels are in memory. Asking for `inputs` reads all the data, once."""

    is_lazy = True

    def __init__(
        self, fetch: Callable[[list[int], int], Samples], places: Tensor, labels: Tensor
    ) -> None:
        self._fetch, self._places, self.labels = fetch, places, labels

    @cached_property
    def features(self) -> Features:  # type: ignore[override]
        return self.read(_TEST).features

    def take(self, index: Tensor) -> Samples:
        return LazySamples(self._fetch, self._places[index], self.labels[index])

    selected = take

    def part(self, start: int, stop: int) -> Samples:
        return LazySamples(self._fetch, self._places[start:stop], self.labels[start:stop])

    def stored_by_row(self) -> Samples:
        return self

    def read(self, step: int) -> Samples:
        if not len(self):  # a cohort may have no datum in a batch
            return self._fetch([0], step).part(0, 0)
        return self._fetch(self._places.tolist(), step)

    def mapped(self, change: Callable[[Samples], Samples]) -> Samples:
        fetch = self._fetch
        return LazySamples(lambda *which: change(fetch(*which)), self._places, self.labels)

    def chunks(self, size: int | None = None) -> Iterator[Samples]:
        return (part.read(_TEST) for part in super().chunks(size or _CHUNK))


class Lazy(Arrays):
    """As Arrays whose inputs are each datum's place in its Dataset."""

    unshown = (*Arrays.unshown, "datasets", "collation", "example", "content")
    datasets: list[Any]
    collation: InstanceOf[Collation]
    example: dict[str | int, np.ndarray]
    content: str

    @classmethod
    def surveyed(cls, readers: list[Reader], **settings: Any) -> "Lazy":
        """Finds the labels, and a hash for the keys of runs."""
        datasets, hashes = [read.dataset for read in readers], []
        if any(isinstance(dataset, IterableDataset) for dataset in datasets):
            raise ConfigError("lazy needs a Dataset that can be indexed, not an IterableDataset")
        if (collation := readers[0].collation).collate_fn and not _keeps_shapes(readers):
            raise ConfigError(
                "lazy needs batches of one shape: pad to a fixed length, or give lazy=False"
            )
        for prefix, read in zip(("", "test_"), readers, strict=False):
            labels, groups, found = _survey(read)
            settings[f"{prefix}inputs"] = np.arange(len(labels), dtype=float)[:, None]
            settings[f"{prefix}labels"] = labels
            settings |= {} if groups is None else {f"{prefix}groups": groups}
            hashes.append([labels, found, type(read.dataset)])
        known = {"example": readers[0]([0]).inputs, "content": digest(hashes)}
        return cls(datasets=datasets, collation=collation, **known, **settings)

    @cached_property
    def _fields(self) -> tuple[Field, ...]:
        """The inputs are not at hand, so a language model's labels stand for its tokens."""
        first, *others = fields_of(self.example)
        tokens = first.token_count and max(first.token_count, self.outputs)
        return first._replace(token_count=tokens), *others

    @property
    def _order(self) -> list[str | int]:
        return [*self.example]

    @property
    def in_memory(self) -> int:
        return min(self.count, _CHUNK)

    def load(self, seed: int) -> Dataset:
        holdings = Holdings(self.datasets)

        def lazy(places: Samples, dataset: Any) -> Samples:
            def fetch(which: list[int], step: int) -> Samples:
                with unwatched():  # `content` stands for its files
                    inputs, labels, _ = Reader(dataset, holdings, self.collation)(which, seed, step)
                return self._samples({key: as_numbers(v) for key, v in inputs.items()}, labels)

            return LazySamples(fetch, places.inputs[:, 0].long(), places.labels)

        places = super().load(seed)
        assert places.test is not None
        return Dataset(lazy(places.train, self.datasets[0]), lazy(places.test, self.datasets[-1]))

    @cached_property
    def _examples(self) -> Samples:
        return self.draw(EXAMPLES, 0, "trial").read(_TEST)

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "content": self.content, "lazy": True}


def _keeps_shapes(readers: list[Reader]) -> bool:
    alone = (read([place]) for read in readers for place in _spread(len(read.dataset)))
    return len({tuple(array.shape for array in _arrays(datum)) for datum in alone}) == 1


def _survey(read: Reader) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """All labels and any groups, and hashes that any edit changes.

    Its `targets` may spare reading all: the hashes are then of what it holds, and of its files.
    """
    count, holdings = len(read.dataset), read.holdings
    if len(targets := getattr(read.dataset, "targets", ())) == count and not read.collation.groups:
        spread, reads = _spread(count), Reads()
        with reads.watched():
            inputs, labels, _ = read(spread)
        files = stamps(holdings.texts)
        is_seen = covered(reads.states, files) and (files or not holdings.may_read_files)
        if is_seen and np.array_equal(np.asarray(targets)[spread], labels):
            hashed = digest([unnamed(inputs), holdings.digest, files])
            return np.asarray(targets, labels.dtype), None, [hashed]
    parts, hashes = [], []
    for start in range(0, count, _CHUNK):
        part = read(range(count)[start : start + _CHUNK])
        hashes.append(digest(unnamed(part.inputs)))
        parts.append(part._replace(inputs={key: v[:0].copy() for key, v in part.inputs.items()}))
    _, labels, groups = joined(parts)
    return labels, groups, hashes
