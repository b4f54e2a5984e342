"""A user's table as data."""

import hashlib
import warnings
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field, PrivateAttr

from fedpoison.data.arrays import Arrays
from fedpoison.data.tables.encoding import Missing, encode, standardised
from fedpoison.data.tables.reading import read_table
from fedpoison.data.tables.sites import SITE, files_at, read_sites
from fedpoison.errors import ConfigError
from fedpoison.settings import Settings, Word
from fedpoison.settings.base import match_keys
from fedpoison.support.files import located

Name = Annotated[str, Field(coerce_numbers_to_str=True)]
Names = Annotated[
    tuple[Name, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]
_FROM_FILE = ("inputs", "labels", "groups", "feature_names", "class_names")


class Table(Arrays):
    """A file at `path`, whose column `label` is predicted. Text becomes categories.

    A pattern such as `sites/*.csv` makes each file a group.
    docs/tables.md has the other keys, and the rules by which cells become numbers. Afterwards,
    `feature_names` and `class_names` say what each input and each label stands for.
    """

    name = "table"
    unshown = (*Arrays.unshown, "feature_names", "class_names")
    feature_names: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()
    _reading: "_Reading | None" = PrivateAttr(None)

    def __init__(self, /, **values: Any) -> None:
        reading = None
        if "inputs" not in values:  # as a copy has
            keys = ["label", *_Options.model_fields]
            given = match_keys(values, keys, "table")
            label, options = given.pop("label", None), _Options(**given)
            if not isinstance(label, str | int):
                raise ConfigError("a table needs `label`, the name of the column to predict")
            file = located(options.path)
            reading = _Reading(file, _content(file), str(label), options)
            values = _arrays(reading)
        super().__init__(**values)
        self._reading = reading

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed. Given other rows, it no longer follows the file."""
        copy = super().replace(**changes)
        if not changes.keys() & _FROM_FILE:
            copy._reading = self._reading
        return copy

    def refreshed(self) -> Self:
        """The table as its file is now: itself, if that is unchanged or is not there any more."""
        if self._reading is None:
            return self
        content = _content(self._reading.file)
        if content in (None, self._reading.content):
            return self
        reading = self._reading._replace(content=content)
        arrays = _arrays(reading)
        fresh = super().replace(**{key: arrays[key] for key in _FROM_FILE})
        fresh._reading = reading
        return fresh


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


class _Reading(NamedTuple):
    """All that a table's arrays depend on."""

    file: Path
    content: str | None
    label: str
    options: _Options


def _content(file: Path) -> str | None:
    """A hash, since an edit may keep the size and the time. None if the file cannot be read."""
    if (files := files_at(file)) is not None:
        return str([(str(site), _content(site)) for site in files]) if files else None
    try:
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()
    except OSError:
        return None


@lru_cache(maxsize=2)
def _arrays(reading: _Reading) -> dict[str, Any]:
    """Kept for the other cells of a sweep. Nothing is learnt from the rows that are held out."""
    file, _, label, options = reading
    how = {key: value for key, value in options if key not in ("path", "columns", "raw")}
    if (files := files_at(file)) is None:
        cells = read_table(file, label, options.columns)
    elif not files:
        raise ConfigError(f"no file matches {file}")
    elif options.groups:
        cells = read_sites(files, label, options.columns).drop(columns=SITE)
    else:
        cells, how["groups"] = read_sites(files, label, options.columns), SITE
    table = encode(cells, file.name, label, **how)
    for caution in table.cautions:
        warnings.warn(f"{file.name}: {caution}", stacklevel=3)
    labels, ones = table.labels, np.ones((len(table.labels), 1))
    training, _ = Arrays(inputs=ones, labels=labels, groups=table.groups)._split
    inputs = table.completed(training, standardise=not options.raw)
    if not options.raw:
        inputs = np.hstack([ones, inputs])
        labels = labels if table.classes else standardised(labels, training)
    features = (["intercept"] if not options.raw else []) + table.names
    names = {"feature_names": features, "class_names": table.classes or (), "origin": "table"}
    return {"inputs": inputs, "labels": labels, "groups": table.groups, **names}
