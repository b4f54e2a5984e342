"""Users' tables and vectors, as spreadsheets and libraries save them."""

import csv
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.io.common import extension_to_compression, get_handle

from fedpoison.data.tables.delimited import parsed
from fedpoison.data.tables.typed import READERS, as_cells
from fedpoison.errors import ConfigError, unknown
from fedpoison.settings.values import same_name

MAX_BYTES = 2_000_000_000
_ENCODING = "utf-8-sig"
_DAMAGED = (csv.Error, zipfile.BadZipFile, lzma.LZMAError, zlib.error, tarfile.TarError)


def read_table(path: Path, label: str, columns: Sequence[str] = ()) -> pd.DataFrame:
    """The cells as they were saved, without empty rows. The index numbers rows as the file does.

    `columns` are the names, for a text file without a header.
    """
    suffixes = [s for s in map(str.lower, path.suffixes) if s not in extension_to_compression]
    suffix = "".join(suffixes[-1:])
    if suffix in (".pkl", ".pickle"):
        raise ConfigError(f"{path.name} is a pickle, which could run code: save it as Parquet")
    with _explained(path, workbooks=(".xlsx",)):
        with get_handle(path, "rb", compression="infer", is_text=False) as opened:
            content = opened.handle.read(MAX_BYTES + 1)
        _within_limit(path, len(content))
        if suffix == ".npz" or suffix in READERS:
            if columns:
                raise ConfigError(f"{path.name} names its own columns: leave out `columns`")
            is_npz = suffix == ".npz"
            table = as_cells(_read_npz(content, path) if is_npz else READERS[suffix](content))
        elif suffix == ".xlsx":
            table = parsed(_read_excel(content, path), path.name, label, columns, is_sheet=True)
        else:
            table = parsed(content, path.name, label, columns)
    names = [" ".join(str(name).split()) for name in table.columns]
    if same_name(label) not in map(same_name, names):
        hint = "" if columns else " If it has no header, give the names as `columns`."
        raise ConfigError(f"{unknown(f'column in {path.name}:', label, filter(None, names))}{hint}")
    table = _without_unnamed(table.set_axis(names, axis=1).dropna(how="all"), path)
    return _with_distinct_names(table, label, path)


def read_vector(path: Path) -> pd.Series:
    """A row or a column of numbers, from an .npy or a text file, indexed by any names beside it."""
    with _explained(path):
        if path.suffix.lower() == ".npy":
            return pd.Series(np.load(path, allow_pickle=False).astype(float).reshape(-1))
        lines = [line for line in path.read_text(_ENCODING).splitlines() if line.strip(" ,;\t")]
        shared = (s for test in (all, any) for s in ";\t," if test(s in line for line in lines))
        separator = next(shared, " ")
        rows = [
            [c.strip() for c in row if c.strip()] for row in csv.reader(lines, delimiter=separator)
        ]
    cells = pd.DataFrame(rows, dtype=object)
    numbers = cells.map(lambda cell: _number(cell, separator)).astype(float)
    # Headings and names lie above or to the left of every number.
    filled = numbers.notna()
    numbers = numbers.loc[filled.any(axis=1).cummax(), filled.any(axis=0).cummax()]
    if 1 not in numbers.shape:
        raise ConfigError(
            f"{path.name} must hold one row or one column of numbers, with decimal points, "
            f"not {numbers.shape[0]} × {numbers.shape[1]}"
        )
    for row, column in np.argwhere(numbers.isna().to_numpy()):
        cell = cells.loc[numbers.index[row], numbers.columns[column]]
        raise ConfigError(f"{path.name}: value {row + column + 1} is {cell!r}, not a number")
    if len(numbers) == 1:
        cells, numbers = cells.T, numbers.T
    values = numbers.iloc[:, 0]
    return values.set_axis(cells.loc[values.index, values.name - 1]) if values.name else values


def _number(cell: object, separator: str) -> float:
    try:
        return float(
            str(cell).replace("\u2212", "-").replace(",", "." if separator in ";\t" else ",")
        )
    except ValueError:
        return np.nan


@contextmanager
def _explained(path: Path, workbooks: Sequence[str] = ()) -> Iterator[None]:
    if path.suffix.lower() in {".xlsx", ".xls", ".ods", ".numbers"} - {*workbooks}:
        raise ConfigError(f"{path.name} is a workbook: save its sheet as CSV UTF-8")
    try:
        _within_limit(path, path.stat().st_size)
        yield
    except ConfigError:
        raise
    except UnicodeError:
        raise ConfigError(f"{path.name} is not UTF-8 text: save it as CSV UTF-8") from None
    except (OSError, ValueError, EOFError, KeyError, ImportError, *_DAMAGED) as error:
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise ConfigError(f"cannot read {path}: {cause}") from None


def _within_limit(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ConfigError(
            f"{path.name} holds {size / 1e9:.1f} GB or more: the limit is {MAX_BYTES / 1e9:g}"
        )


def _read_npz(content: bytes, path: Path) -> pd.DataFrame:
    """A 1-D array is a column, and a 2-D array x gives the columns x1, x2, …"""
    _check_archive(content, path)
    with np.load(io.BytesIO(content), allow_pickle=False) as file:
        arrays = dict(file)
    shapes = {name: array.shape for name, array in arrays.items()}
    if (
        any(len(s) not in (1, 2) for s in shapes.values())
        or len({s[0] for s in shapes.values()}) != 1
    ):
        raise ConfigError(f"the arrays of {path.name} must be columns of one length, not {shapes}")
    blocks = [pd.DataFrame(array) for array in arrays.values()]
    for name, block in zip(arrays, blocks, strict=True):
        block.columns = [f"{name}{j + 1}" for j in block] if block.shape[1] > 1 else [name]
    return pd.concat(blocks, axis=1)


def _read_excel(content: bytes, path: Path) -> bytes:
    """The first sheet as text, so that titles and empty rows are dealt with in one place."""
    _check_archive(content, path)
    sheet = pd.read_excel(
        io.BytesIO(content), header=None, dtype=object, na_filter=False, engine="openpyxl"
    )
    if sheet.empty:
        raise ValueError("its first sheet is empty")
    return sheet.to_csv(header=False, index=False).encode()


def _check_archive(content: bytes, path: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        _within_limit(path, sum(member.file_size for member in archive.infolist()))


def _with_distinct_names(table: pd.DataFrame, label: str, path: Path) -> pd.DataFrame:
    """An exact copy of a column goes. Another of the same name is numbered, as in `age (2)`."""
    earlier: dict[str, list[int]] = {}
    names = {}
    for place, name in enumerate(table.columns):
        twins = earlier.setdefault(same_name(name), [])
        if any(table.iloc[:, place].equals(table.iloc[:, twin]) for twin in twins):
            continue
        if twins and same_name(name) == same_name(label):
            raise ConfigError(f"{path.name} has more than one column named {name!r}, the label")
        twins.append(place)
        names[place] = f"{name} ({len(twins)})" if len(twins) > 1 else name
    if len({*map(same_name, names.values())}) < len(names):
        raise ConfigError(f"{path.name} repeats names that it also numbers: rename its columns")
    return table.iloc[:, [*names]].set_axis([*names.values()], axis=1)


def _without_unnamed(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Empty columns go, and so does a first one that only numbers the rows."""
    for place in np.flatnonzero(table.columns == ""):
        cells = table.iloc[:, place]
        counts = pd.api.types.is_numeric_dtype(cells) and (cells % 1 == 0).all() and cells.is_unique
        if cells.notna().any() and not (counts and table.iloc[:, :place].isna().all(axis=None)):
            row = cells.first_valid_index()
            raise ConfigError(
                f"{path.name}: column {place + 1} has no name, but row {row} fills it"
            )
    return table.loc[:, table.columns != ""]
