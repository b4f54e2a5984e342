"""Which swept key runs along a panel, which gives its lines, and which gives more panels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

_ALONG = ("model.dim", "data.dim", "data.size")


@dataclass(frozen=True)
class Panel:
    title: str
    runs: pd.DataFrame
    x: str | None
    line: str | None

    def lines(self) -> Iterator[tuple[str, pd.DataFrame]]:
        if self.line is None:
            yield "", self.runs
            return
        for value, runs in self.runs.groupby(self.line, sort=False):
            yield describe(self.line, value), runs


def describe(key: str, value: object) -> str:
    if isinstance(value, str):
        return value
    return f"{'P' if key == 'poisons' else key} = {value:,g}"


def main_metric(table: pd.DataFrame) -> str:
    return "error" if "error" in table else "loss"


def lay_out(table: pd.DataFrame, swept: Sequence[str]) -> list[Panel]:
    sweeps = table.groupby("panel", sort=False) if "panel" in swept else [("", table)]
    return [panel for title, runs in sweeps for panel in _split(str(title), runs, swept)]


def _split(title: str, runs: pd.DataFrame, swept: Sequence[str]) -> Iterator[Panel]:
    def fitness_for_x(key: str) -> tuple[bool, bool, bool, int]:
        numeric = pd.api.types.is_numeric_dtype(runs[key])
        return key in _ALONG, numeric, key != "poisons", runs[key].nunique()

    keys = [key for key in swept if key != "panel" and runs[key].nunique() > 1]
    x = max(keys, key=fitness_for_x, default=None)
    others = sorted((key for key in keys if key != x), key=lambda key: key != "poisons")
    line, rest = (others[0], others[1:]) if others else (None, [])
    for values, group in runs.groupby(rest, sort=False) if rest else [((), runs)]:
        parts = [title, *map(describe, rest, values)]
        yield Panel(", ".join(filter(None, parts)), group, x, line)
