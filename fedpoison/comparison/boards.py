"""A comparison's tables: one of its main metric, and more for attacks that have a target."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedpoison.comparison import scores, significance
from fedpoison.comparison.design import CEILING, UNPOISONED, WORST
from fedpoison.reports import layout, style
from fedpoison.reports.estimates import Estimate, diverged
from fedpoison.reports.notes import CUT_SHORT
from fedpoison.reports.tables import Table

_REFERENCES = (CEILING, UNPOISONED)
_MARKED = (
    "† Some seeds diverged, and count as they were when they did.",
    "‡ Without the attacks that have no result.",
    "* Still learning fast when its runs ended. Where it might yet come first, nothing is bold: "
    "train for more rounds.",
)


def grid(board: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The means: the reference first, and then the strategies by their worst case.

    A cell in which every seed diverged is infinitely bad, whatever was last measured in it. A
    strategy that lacks a result comes after those that have them all.
    """
    cells = _with_worst(board).reset_index(drop=True)
    cells["badness"], partial = scores.badness(cells, metric), scores.incomplete(board)
    worst = cells[cells["attack"] == WORST].set_index("strategy")["badness"]
    rows = sorted(
        board["strategy"].unique(),
        key=lambda name: (name not in _REFERENCES, name in partial, worst.get(name, np.inf)),
    )
    means = scores.sign(metric) * cells.pivot(index="strategy", columns="attack", values="badness")
    return means.reindex(index=rows, columns=[*board["attack"].unique(), WORST])


def table(board: pd.DataFrame, metric: str, notes: Sequence[str], terms: Sequence[str]) -> Table:
    """A row for each rule and a column for each attack, with the `leaders` in bold."""
    cells, means = _with_worst(board), grid(board, metric)
    texts = {(cell.strategy, cell.attack): cell_text(cell, metric) for cell in cells.itertuples()}
    lacking = cells["strategy"][(cells["absent"] != "") & ~cells["strategy"].isin(_REFERENCES)]
    partial = {(row, WORST) for row in lacking}
    texts |= {place: texts.get(place, "unknown") + "‡" for place in partial}
    notes = [*notes, *footnotes(texts.values())]
    rows = [[row, *(texts.get((row, column), "") for column in means)] for row in means.index]
    rules = cells[~cells["strategy"].isin(_REFERENCES)]
    rules = rules[
        [place not in partial for place in zip(rules["strategy"], rules["attack"], strict=True)]
    ]
    strong = {
        (means.index.get_loc(row), means.columns.get_loc(column) + 1)
        for column, in_column in rules.groupby("attack")
        for row in leaders(in_column, metric)
    }
    notes += [bold_means(board)] if strong else []
    title, header = style.label(metric).capitalize(), ["strategy", *means]
    return Table(title, header, rows, strong, notes, terms, may_turn=True)


def leaders(cells: pd.DataFrame, metric: str) -> list[str]:
    """Of one cell a strategy: the best, and those that the test or the digits do not tell from it.

    There are none if a cell that was still learning fast might pass the best.
    """
    cells = cells.reset_index(drop=True)
    if (badness := scores.badness(cells, metric).replace(np.inf, np.nan).dropna()).empty:
        return []
    best = cells.loc[badness.idxmin()]
    if scores.may_overtake(cells, metric)[best["strategy"]].any():
        return []
    digits = cells["mean"].map(lambda mean: Estimate(mean, np.nan, np.nan).text(metric))
    alike = (cells["p_value"] >= significance.LEVEL) | (digits == digits[best.name])
    return [*cells["strategy"][badness.index][alike]]


def bold_means(board: pd.DataFrame) -> str:
    """A table's note."""
    if board["seeds"].max() < 2:
        return "Bold: the best rule."
    return (
        "Bold: the best rule, and those that a paired t-test does not separate from it at 5%, with "
        "Holm's correction for all pairs of rules."
    )


def intervals(board: pd.DataFrame) -> dict[tuple[str, str], Estimate]:
    """Of each cell of the `grid`."""
    cells = _with_worst(board).itertuples()
    return {(c.strategy, c.attack): Estimate(c.mean, c.low, c.high) for c in cells}


def footnotes(texts: Collection[str]) -> list[str]:
    """Those whose marks are in use."""
    return [note for note in _MARKED if any(note[0] in text for text in texts)]


def of_targets(runs: pd.DataFrame, metric: str, terms: Sequence[str]) -> list[Table]:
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
        table(board, "attack_success", notes, terms),
        scores.costs(runs, metric),
    )
    texts = {name: c.text(metric) if np.isfinite(c.mean) else "–" for name, c in costs.items()}
    rows = [[*row, texts.get(row[0], "")] for row in success.rows]
    tables = [replace(success, header=[*success.header, "cost"], rows=rows)]
    return [*tables, _lifespans(runs, terms)] if ends else tables


def _lifespans(runs: pd.DataFrame, terms: Sequence[str]) -> Table:
    whole = layout.finished(runs)
    lasted = whole[layout.cut_short(whole, "lifespan") & (whole["status"] != "diverged")]
    bounds = set(zip(lasted["strategy"], lasted["attack"], strict=True))
    bounds |= {(strategy, WORST) for strategy, _ in bounds}
    notes = ["From the attack's end until success is under one half."]
    notes += [CUT_SHORT] if bounds else []
    plain = table(scores.lifespans(runs), "lifespan", notes, terms)
    rows = [
        [
            ("≥ " if (row[0], attack) in bounds and "diverged" not in text else "") + text
            for attack, text in zip(plain.header, row, strict=True)
        ]
        for row in plain.rows
    ]
    return replace(plain, rows=rows)


def _with_worst(board: pd.DataFrame) -> pd.DataFrame:
    worst = board[board["worst"] & ~board["strategy"].isin(_REFERENCES)]
    return pd.concat([board, worst.assign(attack=WORST, p_value=worst["worst_p_value"])])


def cell_text(cell: Any, metric: str) -> str:
    """A mean with its interval, or why there is none."""
    if np.isnan(cell.mean):
        return cell.absent or "–"
    if cell.diverged == cell.seeds or np.isinf(cell.mean):
        return diverged(cell.diverged, cell.seeds)
    marks = ("†" if cell.diverged else "") + ("*" if cell.gain else "")
    return Estimate(cell.mean, cell.low, cell.high).text(metric) + marks
