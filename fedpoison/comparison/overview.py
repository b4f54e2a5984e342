"""A whole comparison in one table, with the swept keys that the user picks on each side."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fedpoison.comparison import boards, scores
from fedpoison.comparison.design import CEILING, NO_ATTACK, UNPOISONED, WORST
from fedpoison.reports import layout, notes, style
from fedpoison.reports.tables import Table
from fedpoison.support.records import RULE_SECONDS
from fedpoison.sweeps.store.study import ComparisonStudy

Parts = Sequence[tuple[Mapping[str, Any], pd.DataFrame]]
"""Each point of the further axes, with its runs."""

_SECONDS = "seconds a round"


def tables(
    board: pd.DataFrame, parts: Parts, metric: str, study: ComparisonStudy, said: Sequence[str]
) -> list[Table]:
    """Of the metric and, if an attack has a target, of its success."""
    axes = [*parts[0][0]]
    rows = study.rows or tuple({"strategy"} - {*study.columns})
    further = (key for key in ("strategy", *axes) if key not in (*rows, *study.columns))
    rows, columns = (rows, (*study.columns, *further)) if rows else ((*further,), study.columns)
    by_attack = "attack" in (*rows, *columns)
    every = pd.concat([r.assign(**where)[[*axes, *r]] for where, r in parts], ignore_index=True)
    every.attrs["averaged"] = any(runs.attrs["averaged"] for _, runs in parts)
    terms = notes.terms(every)
    seconds = board[board["strategy"] != CEILING].groupby("strategy")[RULE_SECONDS].mean()
    measured = {
        metric: [(w, scores.cells(r[r["strategy"] != UNPOISONED], metric)) for w, r in parts]
    }
    if successes := [(w, b) for w, runs in parts if (b := scores.successes(runs)) is not None]:
        measured.setdefault("attack_success", successes)
    made = []
    for name, each in measured.items():
        cells = pd.concat([_cells(b, name, by_attack).assign(**where) for where, b in each])
        marks = [*said, *boards.footnotes(cells["text"]), boards.bold_means(board)]
        title = style.label(name).capitalize() + ("" if by_attack else ", against the worst attack")
        made.append(Table(title, *_laid_out(cells, rows, columns, seconds), marks, terms))
    return made


def _cells(board: pd.DataFrame, metric: str, by_attack: bool) -> pd.DataFrame:
    """Each one's text, and whether it is bold among the rules."""
    board = board.assign(text=[boards.cell_text(cell, metric) for cell in board.itertuples()])
    is_rule = ~board["strategy"].isin([CEILING, UNPOISONED])
    if not by_attack:
        shown = board.sort_values("worst", ascending=False, kind="stable")
        shown = shown[shown["worst"] | (shown["attack"] != NO_ATTACK)].drop_duplicates("strategy")
        lacking = board["strategy"][board["absent"] != ""]
        is_partial = shown["worst"] & shown["strategy"].isin(lacking)
        shown = shown.assign(text=shown["text"].mask(is_partial, shown["text"] + "‡"))
        board = shown.assign(attack="", p_value=shown["worst_p_value"]).sort_index()
        is_rule = is_rule[board.index] & ~is_partial
    bold = {
        (rule, attack)
        for attack, column in board[is_rule].groupby("attack")
        for rule in boards.leaders(column, metric)
    }
    places = zip(board["strategy"], board["attack"], strict=True)
    return board[["strategy", "attack", "text"]].assign(bold=[place in bold for place in places])


def _laid_out(
    cells: pd.DataFrame, rows: Sequence[str], columns: Sequence[str], seconds: pd.Series
) -> tuple[list[str], list[list[str]], set[tuple[int, int]]]:
    """The header, the rows and the bold places. A rule's seconds stand on the side that has it."""
    records = cells.to_dict("records")
    found = {(_name(cell, rows), _name(cell, columns)): cell for cell in records}
    down, along = ([*dict.fromkeys(place[side] for place in found)] for side in (0, 1))
    body = [[row, *(found.get((row, c), {}).get("text", "") for c in along)] for row in down]
    bold = {(down.index(r), along.index(c) + 1) for (r, c), cell in found.items() if cell["bold"]}
    keys = rows if "strategy" in rows else columns
    times = {_name(cell, keys): seconds.get(cell["strategy"], np.nan) for cell in records}
    texts = {name: "" if np.isnan(time) else f"{time:.2g}" for name, time in times.items()}
    header = [", ".join(rows), *along]
    if keys is rows:
        return [*header, _SECONDS], [[*row, texts[row[0]]] for row in body], bold
    return header, [*body, [_SECONDS, *(texts[name] for name in along)]], bold


def _name(cell: Mapping[str, Any], keys: Sequence[str]) -> str:
    return layout.cell({key: cell[key] for key in keys}) or WORST
