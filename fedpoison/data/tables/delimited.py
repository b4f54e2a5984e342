"""A table in text: its separator, its header, and its way of writing numbers."""

import io
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import islice

import pandas as pd

from fedpoison.data.tables.codes import kept_apart
from fedpoison.data.tables.rows import checked_width, split
from fedpoison.errors import ConfigError
from fedpoison.settings.values import same_name

MISSING = ["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"]
_HEAD_ROWS = 200  # the header, below any title, is among these
_TITLE_ROWS = 20
_SEPARATORS = ";\t|, "  # commas come late, as they may be decimal
_ENCODING = "utf-8-sig"
_FRACTION = r"[-+]?\d*[{}]\d+(?:[eE][-+]?\d+)?"
_THOUSANDS = r"[-+]?[1-9]\d{{0,2}}(?:[{}]\d{{3}})"
_OTHER_MARK = {",": ".", ".": ","}
_SPACES = " \u00a0\u202f'\u2019"  # which only ever mark thousands


def parsed(
    content: bytes, name: str, label: str, columns: Sequence[str], *, is_sheet: bool = False
) -> pd.DataFrame:
    """The index numbers the rows as the file does. `columns` stand in for a header.

    The text that pandas makes of a sheet has commas, decimal points, and rows of one length.
    """
    head = [*islice(_lines(content), _HEAD_ROWS)]
    separator, rows = (",", _cells(head, ",")) if is_sheet else _split(head, label)
    first, names = _named(rows, name, columns) if columns else _header(rows, label)
    if is_sheet:
        width = max(len(names), *map(len, rows))
    elif _holds(names, label):
        width = checked_width(split(_lines(content), separator), first, names, separator, name)
    else:  # the caller names the lack of the label, which may be why the rows do not fit
        return pd.DataFrame(columns=names)
    read = partial(
        pd.read_csv,
        sep=r"\s+" if separator == " " else separator,
        header=None,
        names=range(width),
        skiprows=first,
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=MISSING,
        encoding=_ENCODING,
        low_memory=False,
    )
    written = read(io.BytesIO(content), dtype=str)
    decimal = (
        "."
        if is_sheet
        else _decimal_mark(written.head(_HEAD_ROWS - first), separator, name)
        or _decimal_mark(written, separator, name)
    )
    table = read(io.BytesIO(content), decimal=decimal or ".")
    if decimal == ",":
        written = written.replace(",", ".", regex=True)
    table = table.apply(
        lambda column: kept_apart(_as_numbers(column, decimal), written[column.name])
    )
    names = names + [""] * (table.shape[1] - len(names))
    return table.set_axis(names, axis=1).set_axis(table.index + first + 1)


def _lines(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), _ENCODING, newline="")


def _cells(lines: list[str], separator: str) -> list[list[str]]:
    return [[cell.strip() for cell in row] for row in split(lines, separator)]


def _split(lines: list[str], label: str) -> tuple[str, list[list[str]]]:
    """By a separator that divides most lines: the first that sets the label apart, if any does.

    `csv.Sniffer` fails on a short file with a title, and on a 'quoted' word within a cell.
    """
    found = []
    for separator in _SEPARATORS:
        if 4 * sum(separator in line for line in lines) < sum(bool(line.strip()) for line in lines):
            continue
        rows = _cells(lines, separator)
        if 2 * sum(len(row) > 1 for row in rows) > sum(map(any, rows)):
            found.append((separator, rows))
            if any(_holds(row, label) for row in rows[:_TITLE_ROWS]):
                return found[-1]
    if not found:
        raise ValueError("it has no columns that commas, semicolons, tabs or spaces separate")
    return found[0]


def _holds(row: list[str], label: str) -> bool:
    return sum(map(bool, row)) > 1 and same_name(label) in map(same_name, row)


def _header(rows: list[list[str]], label: str) -> tuple[int, list[str]]:
    """The place of the first row of data, and the names above it. An index may have no name."""
    filled = [sum(map(bool, row[1:])) + bool(row) for row in rows]
    by_fullness = sorted(range(len(rows)), key=lambda place: -filled[place])
    place = next((place for place in by_fullness if _holds(rows[place], label)), by_fullness[0])
    return place + 1, rows[place]


def _named(rows: list[list[str]], name: str, columns: Sequence[str]) -> tuple[int, list[str]]:
    """Data begin at the first row of several cells, unless that holds these very names."""
    filled = [max((i for i, cell in enumerate(row, 1) if cell), default=0) for row in rows]
    ((usual, _),) = Counter(filter(None, filled)).most_common(1) or [(0, 0)]
    if not usual <= len(columns) <= max(filled):
        raise ConfigError(f"{name} has {usual} columns, but {len(columns)} names are given")
    first = next((i for i, row in enumerate(rows) if any(row[1:])), 0)
    is_header = all(map(lambda a, b: same_name(a) == same_name(b), rows[first], columns))
    return first + is_header, [*columns]


def _plain(text: pd.Series) -> pd.Series:
    return text.str.strip().str.replace("\u2212", "-")


def _decimal_mark(written: pd.DataFrame, separator: str, name: str) -> str | None:
    """None if no cell tells. One that may be for thousands needs its usual separator."""
    cells = _plain(pd.Series(pd.unique(written.to_numpy(object).ravel())).dropna().astype(str))
    doubtful, shown = {}, []
    for mark, other in _OTHER_MARK.items():
        fractions = cells[cells.str.fullmatch(_FRACTION.format(mark))]
        doubtful[mark] = fractions[fractions.str.fullmatch(_THOUSANDS.format(mark))]
        grouped = (
            rf"{_THOUSANDS.format(other + _SPACES)}+[{mark}]\d+|{_THOUSANDS.format(other)}{{2,}}"
        )
        if len(doubtful[mark]) < len(fractions) or cells.str.fullmatch(grouped).any():
            shown.append(mark)
    usual = "," if separator == ";" else "."
    if usual in shown:
        return usual
    # Between commas, a cell like "1,2" may be a list, and so does not settle what 1.125 is.
    unsettled = doubtful[usual if shown else _OTHER_MARK[usual]]
    if len(unsettled) and (separator == "," or not shown):
        raise ConfigError(
            f"{name}: does {unsettled.iloc[0]!r} have decimals or thousands? Save numbers "
            "without thousands separators, with decimal points and commas between them"
        )
    return shown[0] if shown else usual if len(doubtful[usual]) else None


def _as_numbers(column: pd.Series, decimal: str | None) -> pd.Series:
    """A column that pandas left as text for its thousands, minus signs or padding."""
    if pd.api.types.is_numeric_dtype(column):
        return column
    text = _plain(column.dropna().astype(str))
    text = text[~text.isin(MISSING)]
    marks, mark = _SPACES + _OTHER_MARK.get(decimal or "", ""), decimal or "."
    number = rf"(?:[-+]?\d*|{_THOUSANDS.format(marks)}+)(?:[{mark}]\d+)?(?:[eE][-+]?\d+)?"
    if not (text.str.fullmatch(number) & text.str.match(r"[-+]?[.,]?\d")).all():
        return column.where(column.index.isin(text.index))
    digits = text.str.replace(f"[{marks}]", "", regex=True).str.replace(",", ".")
    return digits.astype(float).reindex(column.index)
