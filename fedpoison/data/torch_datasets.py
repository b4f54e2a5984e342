"""A user's data set: read into memory, or batch by batch. Either follows edits to it."""

import inspect
import sys
from collections import deque
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

from torch.utils import data as torch_data

from fedpoison.data.arrays import Arrays, unnamed
from fedpoison.data.base import Data
from fedpoison.data.collation import Collated, Collation, joined
from fedpoison.data.lazy import Lazy, Reader, is_random
from fedpoison.data.sources import Sources
from fedpoison.data.splits import splits_in, train_and_test
from fedpoison.errors import ConfigError, brief, unknown
from fedpoison.settings import spelling
from fedpoison.settings.plugins import explained, is_reference, load_reference
from fedpoison.settings.plugins.digests import held
from fedpoison.settings.plugins.holdings import Holdings
from fedpoison.support import generators
from fedpoison.support.once import once
from fedpoison.support.reads import Reads, unchanged
from fedpoison.support.streams import seeded

_OURS = ("lazy", "groups", "test-groups", "collate-fn", "label")
_SOURCE = "_source"
_kept: deque[tuple[set[str | None], dict[str, str], Data]] = deque(maxlen=2)  # hashes, files, data


class _Adopter(Data):
    """It is never made: `Data.resolve` only asks it for what is not a Data yet."""

    @classmethod
    def adopt(cls, source: Any, parameters: dict[str, Any]) -> Data | None:
        """From whatever `_opened` takes, or from a function that makes that or Arrays."""
        return _Source(source, parameters).read() if callable(source) or _opened(source) else None


def refreshed(data: Data) -> Data:
    """The data as they would be if they were given anew."""
    source = vars(data).get(_SOURCE)
    return source.read() if source else once(data, data.refreshed)


def with_source_of(data: Data, other: Data) -> Data:
    """A changed copy of `other`, which is refreshed from the same Dataset or function."""
    vars(data)[_SOURCE] = vars(other).get(_SOURCE)
    return data


def _opened(thing: Any) -> tuple[list[Any], dict[str, Any]] | None:
    """The training set and any test set, with what else is known of them. None if it holds none.

    It may be a Dataset or a DataLoader, a (train, test) pair of those, `Sources`, or a Hugging Face
    `Dataset` or `DatasetDict`.
    """
    if isinstance(thing, Sources):
        return thing.joined()
    hugging_face = sys.modules.get("datasets")  # which is imported if the user has any
    if isinstance(thing, Mapping) and splits_in(thing):
        thing = train_and_test(thing)
    parts, known = (
        list(thing) if isinstance(thing, tuple | list) and len(thing) == 2 else [thing],
        {},
    )
    if isinstance(parts[0], torch_data.DataLoader):
        if not isinstance(
            parts[0].sampler, torch_data.RandomSampler | torch_data.SequentialSampler
        ):
            raise ConfigError("a DataLoader's sampler would be ignored: give a Dataset or a Subset")
        if parts[0].collate_fn is not torch_data.default_collate:
            known["collate_fn"] = parts[0].collate_fn
    parts = [part.dataset if isinstance(part, torch_data.DataLoader) else part for part in parts]
    kinds = torch_data.Dataset, getattr(hugging_face, "Dataset", torch_data.Dataset)
    return (parts, known) if all(isinstance(part, kinds) for part in parts) else None


def _kind(given: Any) -> type:
    opened = None if isinstance(given, Sources) else _opened(given)
    return type(opened[0][0] if opened else given)


@dataclass(frozen=True, eq=False)
class _Source:
    """What a user gave. A function is always called again, since it may read anything."""

    given: Any
    parameters: dict[str, Any]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(None), ()  # a worker gets the data as they were read

    def read(self) -> Data:
        return once(self.given, self._read, held(self.parameters))

    def _read(self) -> Data:
        given, (theirs, ours) = self.given, self._split_parameters()
        code = given if callable(given) else _kind(given)
        holdings = Holdings(given) if callable(given) else Holdings()
        with (
            explained(f"data {code.__name__!r}", code),
            holdings.own_globals(),
            seeded(0, "transforms"),
            generators.kept(holdings.generators),
        ):
            made = given(**theirs) if callable(given) else given
            if isinstance(made, Data) and not ours.pop("lazy", False):
                data = made.replace(**ours) if ours else made.refreshed()
            elif opened := _opened(made):
                data = _kept_or_read(opened[0], {**opened[1], **ours, "origin": code.__name__})
            else:
                raise TypeError(f"it gave {type(made).__name__}, not a Dataset or a pair of them")
        vars(data := copy(data))[_SOURCE] = self
        return data

    def _split_parameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The function's own, and those that say how its data are read."""
        theirs = dict(self.parameters)
        taken = inspect.signature(self.given).parameters if callable(self.given) else {}
        keys = [key for key in theirs if spelling(key) in _OURS and key not in taken]
        ours = {spelling(key).replace("-", "_"): theirs.pop(key) for key in keys}
        if theirs and not callable(self.given):
            raise unknown(
                "key of a data set", min(theirs), [key.replace("-", "_") for key in _OURS]
            )
        if not isinstance(lazy := ours.get("lazy", False), bool):
            raise ConfigError(f"lazy is true or false, not {brief(lazy)}")
        if is_reference(ours.get("collate_fn")):
            ours["collate_fn"] = load_reference(ours["collate_fn"])
        return theirs, ours


def _kept_or_read(datasets: list[Any], settings: dict[str, Any]) -> Data:
    """Reading is slow, so it is spared if neither the datasets nor their files have changed."""
    holdings = Holdings(datasets, settings, hashed=True)
    for names, files, data in _kept:
        if holdings.digest in names and unchanged(files):
            return data.replace(datasets=datasets) if isinstance(data, Lazy) else data
    reads = Reads(by_stamp=True)
    reads.note_named(holdings.texts, folders=True)
    with reads.watched(), generators.kept(holdings.generators):
        data = _read(datasets, holdings, **settings)
    # Reading may have changed what they hold, such as a cache of their own.
    names = {holdings.digest, Holdings(datasets, settings, hashed=True).digest}
    _kept.appendleft((names, reads.record(may_read=holdings.may_read_files), data))
    return data


def _read(
    datasets: list[Any],
    holdings: Holdings,
    lazy: bool | None = None,
    collate_fn: Any = None,
    label: str | None = None,
    **settings: Any,
) -> Data:
    column = settings.pop("groups") if isinstance(settings.get("groups"), str) else None
    collation = Collation(collate_fn, label, column)
    readers = [Reader(dataset, holdings, collation) for dataset in datasets]
    if lazy or (lazy is None and is_random(readers[0])):
        return Lazy.surveyed(readers, **settings)
    for prefix, (inputs, labels, groups) in zip(
        ("", "test_"), _whole(datasets, collation), strict=False
    ):
        settings |= {f"{prefix}inputs": unnamed(inputs), f"{prefix}labels": labels}
        settings |= {} if groups is None else {f"{prefix}groups": groups}
    return Arrays(**settings)


def _whole(datasets: list[Any], collation: Collation) -> list[Collated]:
    """A user's function gets all the data at once, so that it pads them to one length."""
    if collation.collate_fn is None:
        return [_collated(dataset, collation) for dataset in datasets]
    train, *test = ([item for batch in _batches(d, list) for item in batch] for d in datasets)
    both = collation([*train, *(test[0] if test else ())])
    return [both.part(slice(len(train))), both.part(slice(len(train), None))][: len(datasets)]


def _collated(dataset: Any, collation: Collation) -> Collated:
    if type(dataset) is torch_data.TensorDataset and len(dataset) and not collation.groups:
        return collation.of_tensors(dataset.tensors)
    return joined(_batches(dataset, collation))


def _batches(dataset: Any, collate: Any) -> list[Any]:
    batches = list(torch_data.DataLoader(dataset, batch_size=1024, collate_fn=collate))
    if not batches:
        raise ConfigError("the data set is empty")
    return batches
