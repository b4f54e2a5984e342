"""Data that come already split among their sources."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, TensorDataset

from fedpoison.errors import ConfigError, brief


@dataclass(frozen=True, eq=False)
class Sources:
    """A data set for each source, by its name. Each is a `Dataset`, or a pair (inputs, labels).

    `test` is one data set, or again one for each source. Without it, each source holds out a fifth.

    Examples:
        >>> import fedpoison as fp
        >>> site = torch.randn(50, 4), torch.arange(50) % 3
        >>> data = Sources(train={"north": site, "south": site})
        >>> fp.Experiment(data=data, model="softmax").sources
        2
    """

    train: Mapping[Any, Any]
    test: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.train, Mapping) or not self.train:
            raise ConfigError(f"Sources takes train={{name: dataset}}, not {brief(self.train)}")

    def joined(self) -> tuple[list[Any], dict[str, Any]]:
        """One data set to train on and any to test on, and whom each datum comes from."""
        train, groups = _joined(self.train)
        datasets, known = [train], {"groups": groups, "group_order": [*map(str, self.train)]}
        if isinstance(self.test, Mapping):
            test, known["test_groups"] = _joined(self.test)
            datasets.append(test)
        elif self.test is not None:
            datasets.append(_dataset(self.test, "test"))
        return datasets, known


def _joined(sets: Mapping[Any, Any]) -> tuple[Any, Any]:
    parts = [_dataset(given, name) for name, given in sets.items()]
    return ConcatDataset(parts), np.repeat([*map(str, sets)], [*map(len, parts)])


def _dataset(given: Any, name: Any) -> Any:
    if isinstance(given, tuple) and all(hasattr(part, "shape") for part in given):
        if len({len(part) for part in given}) > 1:
            raise ConfigError(f"source {name!r} needs a row of inputs for each label")
        given = TensorDataset(
            *(p if torch.is_tensor(p) else torch.tensor(np.asarray(p)) for p in given)
        )
    is_indexed = hasattr(given, "__getitem__") and hasattr(given, "__len__")
    if not is_indexed or isinstance(given, str | Mapping):
        raise ConfigError(
            f"source {name!r} needs a Dataset or (inputs, labels), not {brief(given)}"
        )
    if not len(given):
        raise ConfigError(f"source {name!r} has no data")
    return given
