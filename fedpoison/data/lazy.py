"""A torch Dataset that is read batch by batch, so that its random transforms act anew each time."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import IterableDataset, default_collate

from fedpoison.data.arrays import Arrays, as_numbers
from fedpoison.data.base import Dataset, Samples
from fedpoison.errors import ConfigError
from fedpoison.gradients.forms.features import Features
from fedpoison.settings.plugins.digests import digest
from fedpoison.settings.plugins.holdings import Holdings
from fedpoison.support.reads import Reads, covered, stamps, unwatched
from fedpoison.support.streams import globally_seeded, holding

_CHUNK = 256
_TEST = 0  # as a step: training counts from 1


def _items(
    dataset: Any, holdings: Holdings, places: Sequence[int], seed: int, step: int
) -> list[np.ndarray]:
    """Inputs and labels. Each datum has its own random numbers, whatever is read with it."""
    items = []
    with holding(holdings.generators), globally_seeded(seed, "transforms", step) as reseed:
        for place in places:
            reseed(place)
            items.append(dataset[place])
    inputs, labels = map(as_numbers, default_collate(items))
    return [inputs, labels[:, 0] if labels.shape[1:] == (1,) else labels]


def _spread(count: int) -> list[int]:
    return np.unique(np.linspace(0, count - 1, _CHUNK).astype(int)).tolist()


def is_random(dataset: Any, holdings: Holdings) -> bool:
    """Whether a spread of its data differ from one reading to the next."""
    if isinstance(dataset, IterableDataset) or not len(dataset):
        return False
    spread = _spread(len(dataset))
    first, second = (_items(dataset, holdings, spread, 0, step) for step in (1, 2))
    return not all(map(np.array_equal, first, second))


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

    unshown = (*Arrays.unshown, "datasets", "example", "content")
    datasets: list[Any]
    example: np.ndarray
    content: str

    @classmethod
    def surveyed(cls, datasets: list[Any], holdings: Holdings, **settings: Any) -> "Lazy":
        """Finds the labels, and a hash for the keys of runs."""
        if any(isinstance(dataset, IterableDataset) for dataset in datasets):
            raise ConfigError("lazy needs a Dataset that can be indexed, not an IterableDataset")
        hashes = []
        for prefix, dataset in zip(("", "test_"), datasets, strict=False):
            labels, found = _survey(dataset, holdings)
            settings[f"{prefix}inputs"] = np.arange(len(labels), dtype=float)[:, None]
            settings[f"{prefix}labels"] = labels
            hashes.append([labels, found, type(dataset)])
        example = _items(datasets[0], holdings, [0], 0, _TEST)[0][0]
        return cls(datasets=datasets, example=example, content=digest(hashes), **settings)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.example.shape

    @property
    def token_count(self) -> int | None:
        """The inputs are not at hand, so a language model's labels stand for them."""
        integers = self.example.dtype.kind in "iu"
        return max(1 + int(self.example.max()), self.outputs) if integers else None

    @property
    def in_memory(self) -> int:
        return min(self.count, _CHUNK)

    def load(self, seed: int) -> Dataset:
        holdings = Holdings(self.datasets)

        def lazy(places: Samples, dataset: Any) -> Samples:
            def fetch(which: list[int], step: int) -> Samples:
                with unwatched():  # `content` stands for its files
                    return self._samples(*_items(dataset, holdings, which, seed, step))

            return LazySamples(fetch, places.inputs[:, 0].long(), places.labels)

        places = super().load(seed)
        assert places.test is not None
        return Dataset(lazy(places.train, self.datasets[0]), lazy(places.test, self.datasets[-1]))

    def describe(self) -> dict[str, Any]:
        shape = (len(self.labels), *self.shape)
        return {**super().describe(), "shape": shape, "content": self.content, "lazy": True}


def _survey(dataset: Any, holdings: Holdings) -> tuple[np.ndarray, list[str]]:
    """All labels, and hashes that any edit changes.

    Its `targets` may spare reading all: the hashes are then of what it holds, and of its files.
    """
    count = len(dataset)
    if len(targets := getattr(dataset, "targets", ())) == count:
        spread, reads = _spread(count), Reads()
        with reads.watched():
            inputs, labels = _items(dataset, holdings, spread, 0, _TEST)
        files = stamps(holdings.texts)
        is_seen = covered(reads.states, files) and (files or not holdings.may_read_files)
        if is_seen and np.array_equal(np.asarray(targets)[spread], labels):
            return np.asarray(targets, labels.dtype), [digest([inputs, holdings.digest, files])]
    all_labels, hashes = [], []
    for start in range(0, count, _CHUNK):
        inputs, labels = _items(dataset, holdings, range(count)[start : start + _CHUNK], 0, _TEST)
        all_labels.append(labels)
        hashes.append(digest(inputs))
    return np.concatenate(all_labels), hashes
