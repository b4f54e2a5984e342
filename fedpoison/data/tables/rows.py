"""Whether each row of a table in text has its cells in their columns."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator

from fedpoison.errors import ConfigError

_QUOTE_ADVICE = 'Remove it, or write the cell in quotes with its own doubled, as in "5"" pipe"'


def split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """The cells of each row. Several spaces separate as one does."""
    if separator == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def checked_width(
    rows: Iterator[list[str]], first: int, names: list[str], separator: str, file: str
) -> int:
    """The most cells in a row. Refuses rows whose cells may have moved, or that a quote has joined.

    The data begin after `first` rows, and `names` are the header's.
    """
    named = max((place for place, name in enumerate(names, 1) if name), default=1)
    widths: Counter[int] = Counter()
    first_of_width: dict[int, int] = {}
    spanning, joined = 0, []
    widest, ends_in_gap, number = len(names), False, 0
    try:
        for number, row in enumerate(rows, 1):
            widest = max(widest, len(row))
            text = "".join(row).strip()
            if number <= first or not text:
                continue
            if "\n" in text or "\r" in text:
                if len(row) < named:
                    raise _stray_quote(file, number)
                spanning += 1
                if _holds_rows(row, separator):
                    joined.append(number)
            if len(row) < named:
                raise _uneven(file, number, len(row), named)
            widths[len(row)] += 1
            first_of_width.setdefault(len(row), number)
            ends_in_gap = ends_in_gap or not row[named - 1].strip()
    except csv.Error:  # a cell that never ends
        raise _stray_quote(file, number + 1) from None
    if 2 * len(joined) > spanning:  # among many cells of several lines, a few look so by chance
        raise _stray_quote(file, joined[0])
    # Separators at a row's end are harmless, unless a gap in the last column could hide a shift.
    if len(widths) > 1 and ends_in_gap:
        (usual, _), (odd, _) = widths.most_common(2)
        raise _uneven(file, first_of_width[odd], odd, usual)
    return widest


def _holds_rows(row: list[str], separator: str) -> bool:
    """Whether most lines of a row that spans several would be whole rows without the quotes."""
    text = separator.join(cell if "\n" in cell or "\r" in cell else "x" for cell in row)
    lines = [line for line in text.splitlines() if line.strip()]
    whole = [len(cells) == len(row) for cells in split(map(_unquoted, lines), separator)]
    return 2 * sum(whole) > len(whole)


def _unquoted(line: str) -> str:
    return line.replace('"', "")


def _stray_quote(file: str, row: int) -> ConfigError:
    return ConfigError(
        f'{file}: a quote (") in row {row} takes the next rows into one cell. {_QUOTE_ADVICE}'
    )


def _uneven(file: str, row: int, cells: int, expected: int) -> ConfigError:
    return ConfigError(
        f"{file}: row {row} has {cells} cells, not {expected}, so they may be in the wrong "
        "columns. Give it a cell for each column, an empty one for a gap, or remove the row"
    )
