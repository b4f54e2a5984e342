"""Tables for the terminal, Markdown, LaTeX and spreadsheets. Users' text stays text in each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.table import Table as RichTable
from rich.text import Text

from fedpoison.reports import fitting, latex
from fedpoison.reports.labels import short
from fedpoison.support.files import atomic

_SPREAD = "Mean over seeds ± its 95% interval"
_GAP = 3  # between two columns in a terminal


@dataclass(frozen=True)
class Table:
    """Each row starts with its name. `strong` holds (row, column) places.

    LaTeX prints what ± means, the `terms` on which the numbers were had, and the marked notes.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    strong: set[tuple[int, int]] = field(default_factory=set)
    notes: Sequence[str] = ()
    terms: Sequence[str] = ()
    may_turn: bool = False  # so that LaTeX has its rows as columns, where that fits a page better

    @property
    def legend(self) -> list[str]:
        """What ± means, if any cell has one."""
        cells = [cell for row in self.rows for cell in row[1:]]
        if any(re.search(r"\d to -?\d", cell) for cell in cells):
            return [f"{_SPREAD}, or its two ends where 0 or 1 cuts it short."]
        return [f"{_SPREAD}."] if any("±" in c for c in cells) else []

    @property
    def footnotes(self) -> list[str]:
        return [*self.legend, *self.terms, *self.notes]

    def for_terminal(self, width: int) -> Iterator[RichTable]:
        """In as many parts as it takes to keep to the width."""
        columns, _ = fitting.columns(self.header, self.rows, width, _GAP)
        for block in fitting.blocks(columns, width, _GAP):
            table = RichTable(box=box.SIMPLE_HEAD, show_edge=False)
            header, *rows = (
                [
                    Text("\n".join(columns[j][i + 1]), ("bold" if (i, j) in self.strong else ""))
                    for j in block
                ]
                for i in range(-1, len(self.rows))
            )
            for place, heading in enumerate(header):
                table.add_column(heading, justify="right" if place else "left", overflow="fold")
            for row in rows:
                table.add_row(*row)
            yield table

    def markdown(self) -> str:
        header, *rows = (
            [
                f"**{as_markdown(c)}**" if (i, j) in self.strong else as_markdown(c)
                for j, c in enumerate(row)
            ]
            for i, row in enumerate([self.header, *self.rows], start=-1)
        )
        rule = [":--", *["--:"] * (len(header) - 1)]
        lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
        return "\n\n".join(
            [as_markdown(self.title), "\n".join(lines), *map(as_markdown, self.footnotes)]
        )

    def latex(self, *, titled: bool = False) -> str:
        """`titled` prints its title, which otherwise is left to a caption."""
        marked = [note for note in self.notes if note.startswith(("†", "‡", "*", "≥", "Bold"))]
        comments = [f"% {latex.escaped(t)}" for t in (self.title, *self.notes) if t not in marked]
        cells = [[*map(short, row)] for row in (self.header, *self.rows)]
        printed = [*self.legend, *self.terms, *marked]
        body = latex.fitted(cells, self.strong, printed, may_turn=self.may_turn)
        title = [
            rf"\par\bigskip\noindent\textbf{{{latex.escaped(self.title)}}}\par\nobreak\smallskip"
        ]
        return "\n".join([*comments, r"% Needs \usepackage{booktabs}.", *title * titled, body])


def as_markdown(text: str) -> str:
    """On one line, with nothing that Markdown would act on."""
    return re.sub(r"[\\`*_\[\]<>|&#~$!]", r"\\\g<0>", " ".join(text.split()))


def write_text(text: str, path: Path) -> Path:
    """In UTF-8, and all at once."""
    with atomic(path) as file:
        file.write(f"{text}\n".encode())
    return path


def write_csv(table: pd.DataFrame, path: Path) -> Path:
    """With no cell that a spreadsheet would run."""
    counts = {name: "Int64" for name in ("rounds_run",) if name in table}
    with atomic(path) as file:
        table.map(_as_text).astype(counts).rename(columns=_as_text).to_csv(file, index=False)
    return path


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell


def plus_minus(mean: float, spread: float, decimals: int | None = None) -> str:
    """A spread that is zero or unknown is left out. By default the mean's size gives the digits."""
    if decimals is not None:
        return f"{mean:z.{decimals}f}" + (f" ± {spread:.{decimals}f}" if spread > 0 else "")
    digits = ".3f" if abs(mean) < 10 else ".1f" if abs(mean) < 1000 else ",.0f"
    if mean and not 0.01 <= abs(mean) < 1e7:
        return f"{mean:.1e}" + (f" ± {spread:.0e}" if spread > 0 else "")
    return f"{mean:{digits}}" + (f" ± {spread:{digits}}" if spread > 0 else "")
