"""Data sets by the names of their splits, as a Hugging Face `DatasetDict` holds them."""

from collections.abc import Mapping
from typing import Any

from torch.utils.data import DataLoader, Dataset

from fedpoison.errors import ConfigError

_READ = 1000  # labels, to tell whether they are hidden


def splits_in(table: Mapping[Any, Any]) -> dict[Any, Any]:
    """Its entries that are data sets."""
    return {
        name: value
        for name, value in table.items()
        if isinstance(value, Dataset | DataLoader) or hasattr(value, "column_names")
    }


def train_and_test(splits: Mapping[Any, Any]) -> Any:
    """The pair, or else the training set alone. "validation" stands in for a missing "test"."""
    if "train" not in splits:
        raise ConfigError(
            "a dict of data sets needs the split 'train'. For a data set for each source, give "
            "fedpoison.data.Sources(train={name: dataset})"
        )
    for name in ("test", "validation"):
        if name in splits and not _hides_labels(splits[name]):
            return splits["train"], splits[name]
    return splits["train"]


def _hides_labels(split: Any) -> bool:
    """A benchmark's test set may have −1 for every label."""
    has_labels = "label" in getattr(split, "column_names", ())
    return has_labels and all(y == -1 for y in split.with_format(None)[:_READ]["label"])
