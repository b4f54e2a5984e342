"""Which swept key runs along a panel, which gives its lines, and which gives more panels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fedpoison.errors import unknown
from fedpoison.reports import style
from fedpoison.settings.values import percent
from fedpoison.support.records import is_reserved
from fedpoison.sweeps.plan.plot import ROUND, Plot
from fedpoison.sweeps.store.outcome import CANNOT_RUN

_ALONG = ("model.dim", "model.width", "data.dim", "data.size")
_UNSTORED = ("failed", "missing", CANNOT_RUN)
_LACKING = {"undelivered": "not delivered", **{s: s for s in (*_UNSTORED, "outdated")}}
_NO_METRICS = ("rounds_run", "run", "outdated", "gain by fifth")
_SYMBOLS = {"poisons": "P", "data.dim": "D", "model.dim": "d", "data.size": "n", "data.decay": "ω"}


@dataclass(frozen=True)
class Panel:
    """With no `x`, the metric is drawn against the round."""

    title: str
    runs: pd.DataFrame
    x: str | None
    line: str | None
    metric: str
    guides: Sequence[str] = ()
    slopes: bool = False
    asked: pd.DataFrame | None = None  # `runs`, with those of the cells that have no result
    sweep: str = ""  # the panels of one sweep share a scale

    @property
    def in_percent(self) -> bool:
        """Whether x is a share, such as "20%". A plain 0 is one too."""
        return _are_shares(self.runs[self.x]) if self.x else False

    def with_numbers(self) -> "Panel":
        """With shares along x as their percentages. Numbers among words are words too."""
        if pd.api.types.is_numeric_dtype(values := self.runs[self.x]):
            return self
        if not self.in_percent:
            return replace(self, runs=self.runs.assign(**{str(self.x): values.map(style.number)}))
        numbers = values.map(lambda x: float(100 * (percent(x) or 0)))
        return replace(self, runs=self.runs.assign(**{str(self.x): numbers}))

    def slope(self, runs: pd.DataFrame, metric: str) -> float:
        """Of the mean over seeds against x, on log axes, by least squares."""
        means = runs.groupby(self.x)[metric].mean()
        if not pd.api.types.is_numeric_dtype(means.index):
            return np.nan
        means = means[(means.index > 0) & means.between(0, np.inf, "neither")]
        return np.polyfit(np.log(means.index), np.log(means), 1)[0] if len(means) > 1 else np.nan

    def lines(self) -> Iterator[tuple[str, pd.DataFrame]]:
        if self.line is None:
            yield "", self.runs
            return
        for value, runs in self.runs.groupby(self.line, sort=False):
            yield describe(self.line, value), runs


def describe(key: str, value: object) -> str:
    """One value of a swept key, for a legend or a title."""
    if isinstance(value, str):
        return f"{value} attackers" if key == "poisons" and percent(value) is not None else value
    name = _SYMBOLS.get(key) or style.label(key)
    return f"{name} = {value if isinstance(value, bool) else f'{value:,g}'}"


def _are_shares(values: pd.Series) -> bool:
    shares = [percent(value) for value in values.unique() if value != 0]
    return bool(shares) and None not in shares


def cell(coordinates: Mapping[str, Any], between: str = ", ") -> str:
    """What a run is called, whatever its seed."""
    return between.join(describe(key, value) for key, value in coordinates.items() if key != "seed")


def finished(table: pd.DataFrame) -> pd.DataFrame:
    """The runs of the cells in which every seed has a result. Fewer would not be paired."""
    lacking = table["status"].isin(_LACKING)
    if not lacking.any():
        return table
    keys = [table[key].astype(str) for key in table.loc[:, :"status"].columns[:-1] if key != "seed"]
    whole = ~lacking.groupby(keys or [0] * len(table), dropna=False).transform("any")
    return table[whole]


def why_absent(cell: pd.DataFrame) -> str | None:
    """What a table says in place of the mean of a cell's runs, if they are not all there."""
    counts = cell["status"].map(_LACKING).dropna().value_counts(sort=False)
    said = [word if n == len(cell) else f"{n}/{len(cell)} {word}" for word, n in counts.items()]
    return ", ".join(said) or None


def cut_short(runs: pd.DataFrame, metric: str) -> pd.Series:
    """Which runs ended before the metric was known, so that it is only a lower bound."""
    return runs.get(f"{metric}_cut_short", pd.Series(0, runs.index)) > 0


def stored(table: pd.DataFrame) -> pd.DataFrame:
    """The runs that have numbers, right or not."""
    return table[~table["status"].isin(_UNSTORED)]


def rules(runs: pd.DataFrame) -> list[str]:
    """Those that were swept, in their order."""
    return [*runs["strategy"].dropna().unique()] if "strategy" in runs else []


def metrics(runs: pd.DataFrame) -> list[str]:
    """The columns that are metrics, and have any value."""
    names = runs.loc[:, "status":].dropna(axis=1, how="all").columns[1:]
    return [n for n in names if n not in _NO_METRICS and not n.startswith("untrained_")]


def lay_out(
    table: pd.DataFrame, swept: Sequence[str], charts: Mapping[str, Mapping[str, Any]] | None = None
) -> list[Panel]:
    """`charts` may give each sweep's `Plot`, `guides` and `slopes`, by its title.

    A panel may have no `runs`, if none of its cells is whole.
    """
    sweeps = table.groupby("panel", sort=False) if "panel" in swept else [("", table)]
    return [
        panel
        for title, runs in sweeps
        if not stored(runs).empty
        for panel in _split(str(title), runs.infer_objects(), swept, (charts or {}).get(title, {}))
    ]


def _first_column(runs: pd.DataFrame) -> str:
    """For runs that have no value of any metric."""
    return next(
        iter(runs.loc[:, "status":].columns.drop(["status", "run"], errors="ignore")), "error"
    )


def _split(
    title: str, runs: pd.DataFrame, swept: Sequence[str], chart: Mapping[str, Any]
) -> Iterator[Panel]:
    def fitness_for_x(key: str) -> tuple[bool, bool, bool, int]:
        numeric = pd.api.types.is_numeric_dtype(runs[key]) or _are_shares(runs[key])
        return key in _ALONG, numeric, key != "poisons", runs[key].nunique()

    metric = chart.get("metric") or next(iter(metrics(runs)), _first_column(runs))
    along, lines, panels = chart.get("along"), chart.get("lines"), chart.get("panels", ())
    if lines or panels or chart.get("checked"):
        varied = [key for key in swept if key != "panel" and runs[key].notna().any()]
        plot = Plot(along=along, lines=lines, panels=panels).among(varied)
        along, lines, panels = plot.along, plot.lines, plot.panels
    is_measured = metric in runs.loc[:, "status":].columns.drop(["status", "run"], errors="ignore")
    if not is_measured and not (along == ROUND and is_reserved(metric)):
        raise unknown("metric", metric, metrics(runs))
    keys = [key for key in swept if key != "panel" and runs[key].nunique() > 1]
    free = [key for key in keys if key != lines and key not in panels]
    x = along if along in keys else max(free, key=fitness_for_x, default=None)
    if x is None and (runs["status"] == "measured").any():  # there are no rounds to go along
        x = next((key for key in swept if key != "panel" and runs[key].notna().all()), None)
    x = None if along == ROUND else x
    others = sorted((key for key in free if key != x), key=lambda key: key != "poisons")
    line = lines or (others.pop(0) if others else None)
    rest = [*panels, *others]
    for values, group in runs.groupby(rest, sort=False) if rest else [((), runs)]:
        name = ", ".join(filter(None, [title, *map(describe, rest, values)]))
        guides, slopes = chart.get("guides", ()), bool(chart.get("slopes"))
        if not stored(group).empty:
            yield Panel(name, finished(group), x, line, metric, guides, slopes, group, title)
