"""A user's table as data."""

import warnings
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from fedpoison.data.arrays import Arrays
from fedpoison.data.encoding import Missing, encode, standardised
from fedpoison.data.reading import read_table
from fedpoison.errors import ConfigError
from fedpoison.settings import Settings, Word
from fedpoison.settings.base import match_keys
from fedpoison.support.files import located

Name = Annotated[str, Field(coerce_numbers_to_str=True)]
Names = Annotated[
    tuple[Name, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]


class Table(Arrays):
    """A file at `path`, whose column `label` is predicted. Text becomes categories.

    docs/tables.md has the other keys, and the rules by which cells become numbers. Afterwards,
    `feature_names` and `class_names` say what each input and each label stands for.
    """

    name = "table"
    unshown = (*Arrays.unshown, "feature_names", "class_names")
    feature_names: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()

    def __init__(self, /, **values: Any) -> None:
        if "inputs" not in values:  # as a copy has
            keys = ["label", *_Options.model_fields]
            given = match_keys(values, keys, "table")
            label, options = given.pop("label", None), _Options(**given)
            if not isinstance(label, str | int):
                raise ConfigError("a table needs `label`, the name of the column to predict")
            file = located(options.path)
            changed = file.stat().st_mtime_ns if file.exists() else 0
            values = _arrays(file, changed, str(label), options)
        super().__init__(**values)


class _Options(Settings):
    path: Path
    columns: Names = ()
    drop: Names = ()
    categories: Names = ()
    groups: Name | None = None
    classes: bool | None = None
    missing: Annotated[Missing, Word] = "fill"
    raw: bool = False

    @classmethod
    def label(cls) -> str:
        return "table"


@lru_cache(maxsize=2)
def _arrays(file: Path, changed: int, label: str, options: _Options) -> dict[str, Any]:
    """Kept for the other cells of a sweep. Nothing is learnt from the rows that are held out."""
    how = {key: value for key, value in options if key not in ("path", "columns", "raw")}
    table = encode(read_table(file, label, options.columns), file.name, label, **how)
    for caution in table.cautions:
        warnings.warn(f"{file.name}: {caution}", stacklevel=3)
    labels, ones = table.labels, np.ones((len(table.labels), 1))
    training, _ = Arrays(inputs=ones, labels=labels, groups=table.groups)._split
    inputs = table.completed(training, standardise=not options.raw)
    if not options.raw:
        inputs = np.hstack([ones, inputs])
        labels = labels if table.classes else standardised(labels, training)
    features = ["intercept"] * (not options.raw) + table.names
    names = {"feature_names": features, "class_names": table.classes or (), "origin": "table"}
    return {"inputs": inputs, "labels": labels, "groups": table.groups, **names}
