"""A user's torch Dataset: read into memory once, or batch by batch."""

import inspect
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch.utils import data as torch_data

from fedpoison.data.arrays import Arrays
from fedpoison.data.base import Data
from fedpoison.data.lazy import Lazy
from fedpoison.errors import ConfigError, brief
from fedpoison.settings import spelling
from fedpoison.settings.digests import digest
from fedpoison.settings.plugins import explained
from fedpoison.support.streams import seeded

_OURS = ("lazy", "groups", "test-groups")


class _Adopter(Data):
    """It is never made: `Data.resolve` only asks it for what is not a Data yet."""

    @classmethod
    def adopt(cls, source: Any, parameters: dict[str, Any]) -> Data | None:
        """From a torch Dataset, a (train, test) pair of them, or what makes either or Arrays."""
        return _read(_Same(source, parameters)) if callable(source) or _datasets(source) else None


class _Same:
    """Equal for one object with equal parameters, so that a sweep reads its data once."""

    def __init__(self, source: Any, parameters: dict[str, Any]) -> None:
        self.source, self.parameters = source, parameters
        self._identity = id(source), digest(parameters)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return hash(self) == hash(other)


def _datasets(thing: Any) -> list[Any]:
    parts = list(thing) if isinstance(thing, tuple | list) and len(thing) == 2 else [thing]
    return parts if all(isinstance(part, torch_data.Dataset) for part in parts) else []


@lru_cache(maxsize=2)
def _read(request: _Same) -> Data:
    source, theirs = request.source, dict(request.parameters)
    code = source if callable(source) else type(_datasets(source)[0])
    taken = inspect.signature(source).parameters if callable(source) else {}
    keys = [key for key in theirs if spelling(key) in _OURS and key not in taken]
    ours = {spelling(key).replace("-", "_"): theirs.pop(key) for key in keys}
    if theirs and not callable(source):
        raise ConfigError(f"a Dataset object takes lazy and groups, not {', '.join(theirs)}")
    if not isinstance(lazy := ours.pop("lazy", False), bool):
        raise ConfigError(f"lazy is true or false, not {brief(lazy)}")
    with explained(f"data {code.__name__!r}", code), seeded(0, "transforms"):
        made = source(**theirs) if callable(source) else source
        if isinstance(made, Data) and not lazy:
            return made.replace(**ours) if ours else made
        if not (datasets := _datasets(made)):
            raise TypeError(f"it gave {type(made).__name__}, not a Dataset or a pair of them")
        if lazy:
            return Lazy.surveyed(datasets, origin=code.__name__, **ours)
        columns: list[torch.Tensor | np.ndarray] = []
        for dataset in datasets:
            inputs, labels = zip(*torch_data.DataLoader(dataset, batch_size=1024), strict=True)
            columns += [torch.cat(inputs), torch.cat(labels).squeeze(-1)]
    return Arrays(**dict(zip(Arrays.unshown, columns, strict=False)), origin=code.__name__, **ours)
