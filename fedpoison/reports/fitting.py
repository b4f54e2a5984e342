"""Make a table fit a width, in characters: break its long texts, and then split its columns."""

import re
from collections.abc import Sequence

Column = list[list[str]]
"""The lines of its heading, and of each cell."""

_LEAST_HEADING, _MOST_CELL = 13, 32


def columns(
    header: Sequence[str], rows: Sequence[Sequence[str]], width: int, gap: int
) -> tuple[list[Column], bool]:
    """And whether the table is too wide to be left as it is."""
    texts = list(zip(header, *rows, strict=True))
    if sum(max(map(len, column)) + gap for column in texts) <= width:
        return [[[text] for text in column] for column in texts], False
    return list(map(_wrapped, texts)), True


def blocks(columns: Sequence[Column], width: int, gap: int) -> list[list[int]]:
    """The places of the columns that stand side by side. The first is in every block."""
    widths = [max(len(line) for cell in column for line in cell) + gap for column in columns]
    found = [[0]]
    for place, column_width in enumerate(widths[1:], 1):
        if len(found[-1]) > 1 and sum(widths[j] for j in found[-1]) + column_width > width:
            found.append([0])
        found[-1].append(place)
    if len(found) > 1 and len(found[-1]) == 2 and len(found[-2]) > 3:  # so that none stands alone
        last = [0, found[-2][-1], found[-1][1]]
        if sum(widths[j] for j in last) <= width:
            found[-2:] = found[-2][:-1], last
    return found


def _wrapped(column: Sequence[str]) -> Column:
    body = [broken(text, _MOST_CELL) for text in column[1:]]
    width = max([_LEAST_HEADING, *(len(line) for cell in body for line in cell)])
    return [broken(column[0], width), *body]


def broken(text: str, width: int) -> list[str]:
    """Broken at spaces, and where a name's parameters or its next link begin."""
    lines = [""]
    for piece in re.split(r"(?<=[ +=])|(?=\()", text):
        if lines[-1] and len(lines[-1] + piece.rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return [line.strip() for line in lines]
