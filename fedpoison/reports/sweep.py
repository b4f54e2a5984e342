"""Everything that is made from a sweep's stored runs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import RenderableType

from fedpoison.reports import curves, layout, style, tables
from fedpoison.sweeps import Scenario
from fedpoison.sweeps.outcome import Outcome


@dataclass(frozen=True)
class Report:
    table: pd.DataFrame
    for_terminal: list[RenderableType]
    files: list[Path]


def describe(scenario: Scenario) -> dict[str, Any]:
    """What a folder's index must keep of a scenario."""
    charts = {
        sweep.title: {"metric": sweep.metric, "along": sweep.along, "guides": list(sweep.guides)}
        for sweep in scenario.panels
    }
    return {"kind": "sweep", "title": scenario.title, "charts": charts}


def write(outcome: Outcome, draw: Callable[[pd.DataFrame], Any] | None = None) -> Report:
    table, store, title = outcome.table(), outcome.store, outcome.shown["title"]
    files = [tables.write_csv(table, store.folder / "results.csv")]
    finished = layout.finished(table)
    if finished.empty:
        return Report(table, [], files)
    panels = layout.lay_out(finished, outcome.swept, outcome.shown["charts"])
    with style.styled():
        figure = draw(finished) if draw else curves.draw(panels, title, store.history)
        files += style.save(figure, store.folder)
    return Report(table, [tables.summary(panel) for panel in panels], files)
