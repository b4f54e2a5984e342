"""Everything that is made from a comparison's stored runs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fedpoison.comparison import scores
from fedpoison.comparison.design import CEILING
from fedpoison.reports import curves, heat_map, layout, style
from fedpoison.reports.report import Report, publish
from fedpoison.reports.tables import Table, plus_minus, write_csv
from fedpoison.settings.keys import canonical, show
from fedpoison.support.records import ALL_DROPPED_MEANS
from fedpoison.sweeps.outcome import Outcome

_TITLE, _WORST = "Strategies against attacks", "worst case"


def describe(settings: Mapping[str, Any]) -> dict[str, str]:
    varied = ("strategy", "attack")
    return {key: str(show(v)) for key, v in settings.items() if canonical(key) not in varied}


def write(outcome: Outcome) -> Report:
    runs, settings = outcome.table(), outcome.shown["settings"]
    if layout.finished(runs).empty:
        return publish(outcome, runs, _TITLE, [], {}, settings)
    metric = scores.main_metric(runs, outcome.shown["metric"])
    board = scores.leaderboard(runs, metric)
    write_csv(board, outcome.store.folder / "leaderboard.csv")

    # The ceiling first, and then the strategies by their worst case.
    worst = board[board["worst"]].assign(attack=_WORST)
    badness = dict(zip(worst["strategy"], scores.sign(metric) * worst["mean"], strict=True))
    rows = sorted(board["strategy"].unique(), key=lambda s: (s != CEILING, badness.get(s, np.inf)))
    cells = pd.concat([board, worst[worst["strategy"] != CEILING]])
    columns = [*board["attack"].unique(), _WORST]
    means = cells.pivot(index="strategy", columns="attack", values="mean").reindex(
        index=rows, columns=columns
    )
    notes = [*_notes(runs, metric, outcome.shown), *dropped(outcome)]
    table = _table(cells, means, metric, notes, outcome.absent)
    with style.styled():
        figures = {"heat-map": heat_map.draw(means, metric, scores.sign(metric) > 0)}
        figures |= _curves(layout.finished(runs), metric, outcome)
        report = publish(outcome, runs, _TITLE, [table], figures, settings)
    return replace(report, files=[*report.files, "leaderboard.csv"])


def dropped(outcome: Outcome) -> list[str]:
    """Such a cell says nothing of its rule, which never saw the poisons."""
    keys = outcome.all_poisons_dropped()
    attacks = {where["attack"]: None for where, key in outcome.runs if key in keys}
    return [f"Under {attack}, {ALL_DROPPED_MEANS} in some rounds or all." for attack in attacks]


def _table(
    cells: pd.DataFrame, means: pd.DataFrame, metric: str, notes: list[str], absent: str
) -> Table:
    texts = {(cell.strategy, cell.attack): _text(cell, absent) for cell in cells.itertuples()}
    partial = {(row, _WORST) for row in cells["strategy"][cells["seeds"] == 0]} & texts.keys()
    texts |= {place: texts[place] + "‡" for place in partial}
    notes = notes + ["‡ Without the attacks that have no result."] * bool(partial)
    rows = [[row, *(texts.get((row, column), "") for column in means)] for row in means.index]
    badness = scores.sign(metric) * means.iloc[1:]
    best = np.argwhere(((badness == badness.min()) & np.isfinite(badness)).to_numpy()) + 1
    strong = {(int(row), int(column)) for row, column in best}
    title, spread = style.label(metric).capitalize(), "its 95% interval"
    return Table(title, ["strategy", *means], rows, strong, notes, spread)


def _text(cell: Any, absent: str) -> str:
    if np.isnan(cell.mean):
        return "–" if cell.seeds else absent
    if cell.diverged == cell.seeds or np.isinf(cell.mean):
        return (
            "diverged" if cell.diverged == cell.seeds else f"{cell.diverged}/{cell.seeds} diverged"
        )
    return plus_minus(cell.mean, cell.high - cell.mean) + "†" * bool(cell.diverged)


def _notes(runs: pd.DataFrame, metric: str, shown: Mapping[str, Any]) -> Iterator[str]:
    seeds = runs["seed"].nunique()
    count = f"{seeds} paired seeds." if seeds > 1 else "One seed."
    yield f"{count} Each column's best is bold. A strategy has one f across its row."
    if "accuracy" in runs and (runs["status"] == "diverged").any():
        yield "† Some seeds diverged, and count as they were when they did."
    if "attack_success" in runs and metric != "attack_success":
        yield "A backdoor's harm shows in the metric attack_success."
    if shown["benign"]:
        yield (
            f"The honest alone are too few for {', '.join(shown['benign'])}, so under 'none' the "
            "attackers take part honestly."
        )
    if shown["tuned"]:
        chosen = (
            f"{row}: {show({k: v for k, v in c.items() if v})}" for row, c in shown["tuned"].items()
        )
        yield f"Tuned for the worst case on validation data. {'; '.join(chosen)}."


def _curves(runs: pd.DataFrame, metric: str, outcome: Outcome) -> dict[str, Figure]:
    @cache
    def history(key: str) -> pd.DataFrame:
        """A diagnostic swings from round to round, so it is drawn as a moving average."""
        rounds = outcome.store.history(key)
        noisy = rounds.columns.intersection(["honest_distance", "attacker_weight"])
        window = max(1, (int(runs["rounds_run"].max()) // 20))
        return rounds.assign(**rounds[noisy].rolling(window, min_periods=1).mean())

    figures = {}
    names = {"curves": metric, "distance": "honest_distance", "weight": "attacker_weight"}
    for name, drawn in names.items():
        shown = runs[[drawn in history(key) for key in runs["run"]]]
        if name != "curves":
            shown = shown[shown["attack"] != "none"]
        panels = [
            layout.Panel(f"attack: {attack}", cell, None, "strategy", drawn)
            for attack, cell in shown.groupby("attack", sort=False)
        ]
        if panels:
            figures[name] = curves.draw(panels, "", history, list(runs["strategy"].unique()))
    return figures
