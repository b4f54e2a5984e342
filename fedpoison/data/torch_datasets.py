"""A user's torch Dataset: read into memory, or batch by batch. Either follows edits to it."""

import inspect
from collections import deque
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import data as torch_data

from fedpoison.data.arrays import Arrays
from fedpoison.data.base import Data
from fedpoison.data.lazy import Lazy, is_random
from fedpoison.errors import ConfigError, brief
from fedpoison.settings import spelling
from fedpoison.settings.plugins import explained
from fedpoison.settings.plugins.digests import held
from fedpoison.settings.plugins.holdings import Holdings
from fedpoison.support import generators
from fedpoison.support.once import once
from fedpoison.support.reads import Reads, unchanged
from fedpoison.support.streams import seeded

_OURS = ("lazy", "groups", "test-groups")
_SOURCE = "_source"
_kept: deque[tuple[set[str | None], dict[str, str], Data]] = deque(maxlen=2)  # hashes, files, data


class _Adopter(Data):
    """It is never made: `Data.resolve` only asks it for what is not a Data yet."""

    @classmethod
    def adopt(cls, source: Any, parameters: dict[str, Any]) -> Data | None:
        """From a torch Dataset, a (train, test) pair of them, or what makes either or Arrays."""
        return _Source(source, parameters).read() if callable(source) or _datasets(source) else None


def refreshed(data: Data) -> Data:
    """The data as they would be if they were given anew."""
    source = vars(data).get(_SOURCE)
    return source.read() if source else once(data, data.refreshed)


def with_source_of(data: Data, other: Data) -> Data:
    """A changed copy of `other`, which is refreshed from the same Dataset or function."""
    vars(data)[_SOURCE] = vars(other).get(_SOURCE)
    return data


def _datasets(thing: Any) -> list[Any]:
    parts = list(thing) if isinstance(thing, tuple | list) and len(thing) == 2 else [thing]
    return parts if all(isinstance(part, torch_data.Dataset) for part in parts) else []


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
        code = given if callable(given) else type(_datasets(given)[0])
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
            elif datasets := _datasets(made):
                data = _kept_or_read(datasets, {**ours, "origin": code.__name__})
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
            raise ConfigError(f"a Dataset object takes lazy and groups, not {', '.join(theirs)}")
        if not isinstance(lazy := ours.get("lazy", False), bool):
            raise ConfigError(f"lazy is true or false, not {brief(lazy)}")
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
    datasets: list[Any], holdings: Holdings, lazy: bool | None = None, **settings: Any
) -> Data:
    if lazy or (lazy is None and is_random(datasets[0], holdings)):
        return Lazy.surveyed(datasets, holdings, **settings)
    columns: list[torch.Tensor | np.ndarray] = []
    for dataset in datasets:
        inputs, labels = zip(*torch_data.DataLoader(dataset, batch_size=1024), strict=True)
        columns += [torch.cat(inputs), torch.cat(labels).squeeze(-1)]
    return Arrays(**dict(zip(Arrays.unshown, columns, strict=False)), **settings)
