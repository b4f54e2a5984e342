"""A `Partitioner` of flwr-datasets, as a partition."""

import sys
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np

from fedpoison.data.arrays import Arrays
from fedpoison.data.base import Data
from fedpoison.data.partitions.base import Partition, by_owner
from fedpoison.data.partitions.indices import EMPTIED, Indices
from fedpoison.errors import ConfigError
from fedpoison.settings.plugins import explained
from fedpoison.settings.plugins.digests import digest, fingerprint

_PLACE = "fedpoison's place"  # a column's name


class _Partitioner(Partition):
    """It splits the data as they were given, by its own seed, so the parts are Flower's own."""

    unshown = ("source",)
    source: Any

    @classmethod
    def adopt(cls, source: Any, parameters: dict[str, Any]) -> Partition | None:
        base = getattr(sys.modules.get("flwr_datasets.partitioner"), "Partitioner", ())
        if isinstance(source, type) and issubclass(source, base):
            with explained(f"partition {source.__name__!r}", source):
                return cls(source=source(**parameters))
        if isinstance(source, base) and parameters:
            raise ConfigError(f"a Partitioner object takes no keys, such as {min(parameters)!r}")
        return cls(source=_copy(source)) if isinstance(source, base) else None

    @property
    def title(self) -> str:
        return type(self.source).__name__

    def sources(self, data: Data) -> int:
        return len(self._indices(data).parts)

    def check(self, data: Data, sources: int) -> None:
        self._indices(data).check(data, sources)

    def keys(self, data: Data, labels: np.ndarray) -> np.ndarray:
        return self._indices(data, labels).keys(data, labels)

    def split(
        self, labels: np.ndarray, sources: int, stream: np.random.Generator
    ) -> list[np.ndarray]:
        return by_owner(labels, sources, EMPTIED)

    def describe(self) -> dict[str, Any]:
        state = {key: value for key, value in vars(self.source).items() if key != "_dataset"}
        content = digest([state, self._assigned()])
        return {"name": self.title, "content": content, "code": fingerprint(type(self.source))}

    def _indices(self, data: Data, labels: np.ndarray | None = None) -> Indices:
        if (values := self._assigned()) is None:
            values = self._values(data, labels)
        if (key := digest(values)) not in self._found:
            with explained(f"partition {self.title!r}", type(self.source)):
                self._found[key] = Indices(parts=self._parts(values))
        return self._found[key]

    @property
    def _column(self) -> str | None:
        return getattr(self.source, "_partition_by", None)

    def _assigned(self) -> np.ndarray | None:
        """What it goes by, if the user has given it a data set of its own."""
        if (dataset := self.source._dataset) is None:
            return None
        return np.array(dataset[self._column]) if self._column else np.zeros(len(dataset))

    def _values(self, data: Data, labels: np.ndarray | None) -> np.ndarray:
        if "NaturalId" in self.title:
            if not isinstance(data, Arrays) or data.groups is None:
                raise ConfigError(
                    f"{self.title} needs data with `groups`, which it takes for its ids"
                )
            return data.groups
        if self._column and data.label_shape:
            raise ConfigError(f"{self.title} goes by each datum's label, and these data have many")
        if isinstance(data, Arrays):
            return data._label_sets[0].reshape(len(data.labels), -1)[:, 0]
        return data.load(0).train.labels.numpy() if labels is None else labels

    def _parts(self, values: np.ndarray) -> list[np.ndarray]:
        from unittest.mock import patch

        from datasets import Dataset

        partitioner, table = _copy(self.source), {_PLACE: np.arange(len(values))}
        partitioner._dataset = None
        with patch("flwr_datasets.common.telemetry.FLWR_TELEMETRY_ENABLED", "0"):
            partitioner.dataset = Dataset.from_dict(table | {self._column or "label": values})
            parts = map(partitioner.load_partition, range(partitioner.num_partitions))
            return [np.array(part[:][_PLACE], np.int64) for part in parts]

    @cached_property
    def _found(self) -> dict[str, Indices]:
        return {}


def _copy(partitioner: Any) -> Any:
    """It shares any data set, which no partitioner changes."""
    return deepcopy(partitioner, {id(partitioner._dataset): partitioner._dataset})
