"""A comparison's tables: one of its main metric, and more for attacks that have a target."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedpoison import metrics
from fedpoison.comparison import scores
from fedpoison.comparison.design import CEILING, UNPOISONED
from fedpoison.metrics.attack_success import ALIVE
from fedpoison.reports import style
from fedpoison.reports.tables import Table, plus_minus
from fedpoison.sweeps.outcome import Outcome

_WORST = "worst case"
_REFERENCES = (CEILING, UNPOISONED)
_MARKED = (
    "† Some seeds diverged, and count as they were when they did.",
    "‡ Without the attacks that have no result.",
)


def grid(board: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The means: the reference first, and then the strategies by their worst case.

    A cell in which every seed diverged is infinitely bad, whatever was last measured in it. A
    strategy that lacks a result comes after those that have them all.
    """
    cells = _with_worst(board).reset_index(drop=True)
    cells["badness"], partial = scores.badness(cells, metric), incomplete(board)
    worst = cells[cells["attack"] == _WORST].set_index("strategy")["badness"]
    rows = sorted(
        board["strategy"].unique(),
        key=lambda name: (name not in _REFERENCES, name in partial, worst.get(name, np.inf)),
    )
    means = scores.sign(metric) * cells.pivot(index="strategy", columns="attack", values="badness")
    return means.reindex(index=rows, columns=[*board["attack"].unique(), _WORST])


def incomplete(board: pd.DataFrame) -> set[str]:
    """The strategies that lack a result which another has, so that their worst case is unknown."""
    lacking = (board["seeds"] == 0) & (board.groupby("attack")["seeds"].transform("max") > 0)
    return set(board["strategy"][lacking])


def table(board: pd.DataFrame, metric: str, notes: Sequence[str], absent: str) -> Table:
    """A row for each rule and a column for each attack, with each column's best in bold."""
    cells, means = _with_worst(board), grid(board, metric)
    texts = {
        (cell.strategy, cell.attack): cell_text(cell, metric, absent) for cell in cells.itertuples()
    }
    partial = {(row, _WORST) for row in cells["strategy"][cells["seeds"] == 0]} & texts.keys()
    texts |= {place: texts[place] + "‡" for place in partial}
    notes = [*notes, *footnotes(texts.values())]
    rows = [[row, *(texts.get((row, column), "") for column in means)] for row in means.index]
    badness = scores.sign(metric) * means
    badness.loc[badness.index.isin(_REFERENCES)] = np.nan
    badness.loc[badness.index.isin(incomplete(board)), _WORST] = np.nan
    best = np.argwhere(((badness == badness.min()) & np.isfinite(badness)).to_numpy())
    strong = {(int(row), int(column) + 1) for row, column in best}
    title, spread = style.label(metric).capitalize(), "its 95% interval"
    return Table(title, ["strategy", *means], rows, strong, notes, spread)


def footnotes(texts: Collection[str]) -> list[str]:
    """Those whose marks are in use."""
    return [note for note in _MARKED if any(note[0] in text for text in texts)]


def of_targets(runs: pd.DataFrame, metric: str, outcome: Outcome) -> list[Table]:
    """Success beside what each defence costs in `metric`, and lifespans if the attacks end."""
    if (board := scores.successes(runs)) is None:
        return []
    ends = "lifespan" in runs
    notes = [
        "The share of poisoned test inputs that get the attackers' label"
        + (", as the attack ends." if ends else "."),
        f"'{UNPOISONED}' is that share for the clean mean's model. The cost is how much worse "
        f"than that model a rule's is in {style.label(metric)}, when nobody attacks.",
    ]
    success, costs = (
        table(board, "attack_success", notes, outcome.absent),
        scores.costs(runs, metric),
    )
    rows = [
        [*row, _with_interval(metric, *costs[row[0]]) if row[0] in costs else ""]
        for row in success.rows
    ]
    tables = [replace(success, header=[*success.header, "cost"], rows=rows)]
    return [*tables, _lifespans(runs, outcome)] if ends else tables


def _lifespans(runs: pd.DataFrame, outcome: Outcome) -> Table:
    def outlasted(key: str) -> bool:
        _, end = outcome.store.about(key)["attack_window"]
        return outcome.store.history(key)["attack_success"].loc[end:].min() >= ALIVE

    lasted = runs[runs["lifespan"].notna() & (runs["status"] != "diverged")]
    bounds = {(run.strategy, run.attack) for run in lasted.itertuples() if outlasted(run.run)}
    bounds |= {(strategy, _WORST) for strategy, _ in bounds}
    notes = ["From the attack's end until success is under one half."]
    notes += ["≥ In some seed the run ended first."] * bool(bounds)
    plain = table(scores.lifespans(runs), "lifespan", notes, outcome.absent)
    rows = [
        [
            "≥ " * ((row[0], attack) in bounds and "diverged" not in text) + text
            for attack, text in zip(plain.header, row, strict=True)
        ]
        for row in plain.rows
    ]
    return replace(plain, rows=rows)


def _with_worst(board: pd.DataFrame) -> pd.DataFrame:
    worst = board[board["worst"] & ~board["strategy"].isin(_REFERENCES)]
    return pd.concat([board, worst.assign(attack=_WORST)])


def cell_text(cell: Any, metric: str, absent: str) -> str:
    """A mean with its interval, or why there is none."""
    if np.isnan(cell.mean):
        return "–" if cell.seeds else absent
    if cell.diverged == cell.seeds or np.isinf(cell.mean):
        return (
            "diverged" if cell.diverged == cell.seeds else f"{cell.diverged}/{cell.seeds} diverged"
        )
    return _with_interval(metric, cell.mean, cell.low, cell.high) + "†" * bool(cell.diverged)


def _with_interval(metric: str, mean: float, low: float, high: float) -> str:
    return (
        plus_minus(mean, high - mean, metrics.named(metric).decimals) if np.isfinite(mean) else "–"
    )
