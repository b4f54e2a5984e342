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


def summary(panel: Panel, metric: str) -> Table:
    """The metric's mean ± standard deviation over seeds, with a row for each x."""
    title = ": ".join(filter(None, [panel.title, style.label(metric)]))
    table = Table(
        title=Text(title), box=box.SIMPLE_HEAD, title_justify="left", min_width=len(title)
    )
    lines = dict(panel.lines())
    for heading in [panel.x, *lines] if panel.x else lines:
        table.add_column(Text(heading or "mean"), justify="right")
    if panel.x is None:
        table.add_row(_cell(panel.runs, metric))
    else:
        for x in panel.runs[panel.x].unique():
            cells = [_cell(runs[runs[panel.x] == x], metric) for runs in lines.values()]
            table.add_row(Text(x if isinstance(x, str) else f"{x:,g}"), *cells)
    return table


def _cell(runs: pd.DataFrame, metric: str) -> str:
    if diverged := int((runs["status"] == "diverged").sum()):
        return "diverged" if diverged == len(runs) else f"{diverged}/{len(runs)} diverged"
    if runs.empty:
        return "failed"
    mean, deviation = runs[metric].mean(), runs[metric].std()
    if not 0.01 <= abs(mean) < 1000:
        return f"{mean:.1e}" + (f" ± {deviation:.0e}" if len(runs) > 1 else "")
    digits = 3 if mean < 10 else 1
    return f"{mean:.{digits}f}" + (f" ± {deviation:.{digits}f}" if len(runs) > 1 else "")
