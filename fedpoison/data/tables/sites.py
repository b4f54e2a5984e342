"""A table that comes as one file for each site."""

import glob
from collections.abc import Sequence
from os.path import commonpath
from pathlib import Path

import pandas as pd

from fedpoison.data.tables import columns
from fedpoison.data.tables.reading import read_table
from fedpoison.errors import ConfigError
from fedpoison.settings.values import same_name

SITE = "the site's file"  # a column's name


def files_at(path: Path) -> list[Path] | None:
    """Those that a pattern matches. None for a plain path, or one that exists as it is written."""
    if path.exists() or not glob.has_magic(str(path)):
        return None
    plain = next(parent for parent in path.parents if parent.is_dir())  # whose name may hold [ ]
    found = plain.glob(str(path.relative_to(plain)))
    # A spreadsheet or a Mac leaves such files beside the real ones.
    return sorted(f for f in found if f.is_file() and not f.name.startswith((".", "~$")))


def read_sites(files: Sequence[Path], label: str, header: Sequence[str]) -> pd.DataFrame:
    """Their rows, with the columns matched by name, and each one's site in the column SITE."""
    names, tables = _site_names(files), [read_table(file, label, header) for file in files]
    spelt = {same_name(name): name for name in tables[0]}
    for place, (file, table) in enumerate(zip(files, tables, strict=True)):
        theirs = {same_name(name): name for name in table}
        for name in sorted(spelt.keys() ^ theirs.keys()):
            having, lacking = (files[0], file) if name in spelt else (file, files[0])
            raise ConfigError(
                f"{having} has the column {(spelt | theirs)[name]!r}, but {lacking} has not"
            )
        rows = [f"{row} of {names[place]}" for row in table.index]
        tables[place] = table.rename(columns=lambda name: spelt[same_name(name)]).set_axis(rows)
    joined = {name: _joined([table[name] for table in tables]) for name in spelt.values()}
    sites = [name for name, table in zip(names, tables, strict=True) for _ in table.index]
    return pd.DataFrame(joined).assign(**{SITE: sites})


def _site_names(files: Sequence[Path]) -> list[str]:
    """Their own names, or else as much of their paths as tells them apart."""
    stems = [file.name.partition(".")[0] for file in files]
    if len(set(stems)) == len(files):
        return stems
    return [file.relative_to(commonpath(files)).as_posix() for file in files]


def _joined(parts: list[pd.Series]) -> pd.Series:
    """A column that is text at one site is so at all, so that 7 and "7" are one value."""
    is_category = any(isinstance(part.dtype, pd.CategoricalDtype) for part in parts)
    parts = [pd.Series(part.to_numpy(), part.index).infer_objects() for part in parts]
    filled = [part for part in parts if part.notna().any()]
    if len({pd.api.types.is_numeric_dtype(part) for part in filled}) > 1:
        parts = [columns.texts(part).reindex(part.index) for part in parts]
    whole = pd.concat(parts)
    return whole.astype("category") if is_category else whole
