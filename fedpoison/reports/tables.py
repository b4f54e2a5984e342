"""Results as a CSV file, and as tables for the terminal."""

from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from fedpoison.files import atomic
from fedpoison.reports import style
from fedpoison.reports.layout import Panel


def write_csv(table: pd.DataFrame, path: Path) -> Path:
    counts = {name: "Int64" for name in ("rounds_run",) if name in table}
    with atomic(path) as file:
        table.map(_as_text).astype(counts).rename(columns=_as_text).to_csv(file, index=False)
    return path


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell


def summary(panel: Panel) -> Table:
    """The metric's mean ± standard deviation over seeds, with a row for each x."""
    metric = panel.metric
    title = ": ".join(filter(None, [panel.title, style.label(metric)]))
    table = Table(
        title=Text(title), box=box.SIMPLE_HEAD, title_justify="left", min_width=len(title)
    )
    columns = [
        (name or ("measured" if panel.guides else "mean"), runs, metric)
        for name, runs in panel.lines()
    ]
    if panel.line is None:
        columns += [(guide, panel.runs, guide) for guide in panel.guides]
    for heading in filter(None, [panel.x, *(name for name, _, _ in columns)]):
        table.add_column(Text(heading), justify="right")
    if panel.x is None:
        table.add_row(*(_cell(runs, column) for _, runs, column in columns))
    else:
        for x in panel.runs[panel.x].unique():
            cells = [_cell(runs[runs[panel.x] == x], column) for _, runs, column in columns]
            table.add_row(Text(x if isinstance(x, str) else style.number(x)), *cells)
    return table


def _cell(runs: pd.DataFrame, metric: str) -> str:
    if diverged := int((runs["status"] == "diverged").sum()):
        return "diverged" if diverged == len(runs) else f"{diverged}/{len(runs)} diverged"
    if runs.empty:
        return "failed"
    mean, deviation = runs[metric].mean(), runs[metric].std()
    return plus_minus(mean, deviation if deviation > 0 else None)


def plus_minus(mean: float, spread: float | None) -> str:
    digits = ".3f" if abs(mean) < 10 else ".1f" if abs(mean) < 1000 else ",.0f"
    if mean and not 0.01 <= abs(mean) < 1e7:
        return f"{mean:.1e}" + ("" if spread is None else f" ± {spread:.0e}")
    return f"{mean:{digits}}" + ("" if spread is None else f" ± {spread:{digits}}")
