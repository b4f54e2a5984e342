"""Users' tables and vectors, as spreadsheets and libraries save them."""

import csv
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from fedpoison.errors import ConfigError, unknown

MAX_BYTES = 2_000_000_000
_HEAD_ROWS = 200  # the header, below any title, is among these
_ENCODING = "utf-8-sig"
_FRACTION = r"[-+]?\d*[{}]\d+(?:[eE][-+]?\d+)?"
_THOUSANDS = r"[-+]?[1-9]\d{{0,2}}[{}]\d{{3}}"


def same_name(name: object) -> str:
    return " ".join(str(name).split()).casefold()


def read_table(path: Path, label: str) -> pd.DataFrame:
    """The cells as they were saved, without empty rows. The index numbers rows as the file does."""
    suffix = path.suffix.lower()
    with _explained(path):
        if suffix in (".parquet", ".npz"):
            table = pd.read_parquet(path) if suffix == ".parquet" else _read_npz(path)
            table = table.set_axis(pd.RangeIndex(1, len(table) + 1))
        else:
            table = _read_text(path, label)
    names = [" ".join(str(name).split()) for name in table.columns]
    if same_name(label) not in map(same_name, names):
        raise unknown(f"column in {path.name}:", label, filter(None, names))
    repeated = [name for name, n in Counter(map(same_name, names)).items() if name and n > 1]
    if repeated:
        raise ConfigError(f"{path.name} has more than one column named {repeated[0]!r}")
    return _without_unnamed(table.set_axis(names, axis=1).dropna(how="all"), path)


def read_vector(path: Path) -> pd.Series:
    """A row or a column of numbers, from an .npy or a text file, indexed by any names beside it."""
    with _explained(path):
        if path.suffix.lower() == ".npy":
            return pd.Series(np.load(path, allow_pickle=False).astype(float).reshape(-1))
        lines = [line for line in path.read_text(_ENCODING).splitlines() if line.strip(" ,;\t")]
        separator = next((s for s in ";\t," if any(s in line for line in lines)), " ")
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
        return float(str(cell).replace(",", "." if separator in ";\t" else ","))
    except ValueError:
        return np.nan


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise ConfigError(f"{path.name} is a workbook: save its sheet as CSV UTF-8")
    try:
        _within_limit(path, path.stat().st_size)
        yield
    except ConfigError:
        raise
    except UnicodeError:
        raise ConfigError(f"{path.name} is not UTF-8 text: save it as CSV UTF-8") from None
    except (OSError, ValueError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise ConfigError(f"cannot read {path}: {cause}") from None


def _within_limit(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ConfigError(
            f"{path.name} holds {size / 1e9:.1f} GB: the limit is {MAX_BYTES / 1e9:g}"
        )


def _read_npz(path: Path) -> pd.DataFrame:
    """A 1-D array is a column, and a 2-D array x gives the columns x1, x2, …"""
    with zipfile.ZipFile(path) as archive:
        _within_limit(path, sum(member.file_size for member in archive.infolist()))
    with np.load(path, allow_pickle=False) as file:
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


def _read_text(path: Path, label: str) -> pd.DataFrame:
    with path.open(encoding=_ENCODING, newline="") as file:
        head = list(islice(file, _HEAD_ROWS))
    separator, rows = _split(head)
    fullness = [(same_name(label) in map(same_name, row), sum(map(bool, row))) for row in rows]
    header = fullness.index(max(fullness, key=lambda f: (f[0] and f[1] > 1, f[1])))
    below = [cell for row in rows[header + 1 :] for cell in row]
    decimal = _decimal_mark(below, separator, path)
    table = pd.read_csv(
        path,
        sep=separator,
        decimal=decimal,
        header=None,
        names=range(max(map(len, rows[header:]))),
        skiprows=header + 1,
        skip_blank_lines=False,
        skipinitialspace=True,
        encoding=_ENCODING,
        low_memory=False,
    )
    if decimal == ",":
        table = table.apply(_without_thousands)
    names = rows[header] + [""] * (table.shape[1] - len(rows[header]))
    return table.set_axis(names, axis=1).set_axis(table.index + header + 2)


def _split(lines: list[str]) -> tuple[str, list[list[str]]]:
    """By the first separator that divides most lines. Commas come last, as they may be decimal."""
    for separator in ";\t|,":
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in reader]
        if 2 * sum(len(row) > 1 for row in rows) > sum(map(any, rows)):
            return separator, rows
    raise ValueError("it has no columns that commas, semicolons or tabs separate")


def _decimal_mark(cells: list[str], separator: str, path: Path) -> str:
    """A mark that might be for thousands throughout is taken only beside its usual separator."""
    text = pd.Series(cells, dtype=str)
    mark = "," if text.str.fullmatch(_FRACTION.format(",")).any() else "."
    marked = text[text.str.fullmatch(_FRACTION.format(mark))]
    usual = "," if separator == ";" else "."
    if mark != usual and len(marked) and marked.str.fullmatch(_THOUSANDS.format(mark)).all():
        raise ConfigError(
            f"{path.name}: does {marked.iloc[0]!r} have decimals or thousands? Save numbers "
            "without thousands separators, with decimal points and commas between them"
        )
    return mark


def _without_thousands(column: pd.Series) -> pd.Series:
    """Beside decimal commas, 1.065 is a thousand and sixty-five."""
    if pd.api.types.is_numeric_dtype(column):
        return column
    text = column.dropna().astype(str).str.strip()
    if not text.str.fullmatch(r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?").all():
        return column
    return text.str.replace(".", "").str.replace(",", ".").astype(float).reindex(column.index)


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
