"""Everything that is made from a comparison's stored runs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from fedpoison.comparison import boards, ranking, scores
from fedpoison.comparison.design import UNPOISONED
from fedpoison.reports import curves, heat_map, layout, style
from fedpoison.reports.report import Report, publish
from fedpoison.reports.tables import write_csv
from fedpoison.settings.keys import canonical, show
from fedpoison.support.records import ALL_DROPPED_MEANS
from fedpoison.sweeps.outcome import Outcome

_TITLE = "Strategies against attacks"


def describe(settings: Mapping[str, Any]) -> dict[str, str]:
    varied = ("strategy", "attack")
    return {key: str(show(v)) for key, v in settings.items() if canonical(key) not in varied}


def write(outcome: Outcome) -> Report:
    runs, settings = outcome.table(), outcome.shown["settings"]
    if layout.finished(runs).empty:
        return publish(outcome, runs, _TITLE, [], {}, settings)
    metric = scores.main_metric(runs, outcome.shown["metric"])
    board = scores.leaderboard(runs, metric, outcome.shown.get("blind"))
    write_csv(board, outcome.store.folder / "leaderboard.csv")

    notes = [*_notes(runs, outcome.shown), *cautions(outcome)]
    tables = [boards.table(board, metric, notes, outcome.absent)]
    tables += boards.of_targets(runs, scores.main_metric(runs, None), outcome)
    tables += filter(None, [ranking.table(runs, board, metric, outcome.absent)])
    with style.styled():
        means, compared = boards.grid(board, metric), runs[runs["strategy"] != UNPOISONED]
        figures = {"heat-map": heat_map.draw(means, metric, scores.sign(metric) > 0)}
        figures |= _curves(layout.finished(compared), metric, outcome)
        report = publish(outcome, runs, _TITLE, tables, figures, settings)
    return replace(report, files=[*report.files, "leaderboard.csv"])


def cautions(outcome: Outcome) -> Iterator[str]:
    """Why a worst case may be milder than it seems: a rule never met some attack's poisons."""
    for attack, reason in outcome.shown.get("skipped", {}).items():
        yield f"auto skipped {attack}: {reason}."
    keys = outcome.all_poisons_dropped()
    for attack in {where["attack"]: None for where, key in outcome.runs if key in keys}:
        yield f"Under {attack}, {ALL_DROPPED_MEANS} in some rounds or all."


def _notes(runs: pd.DataFrame, shown: Mapping[str, Any]) -> Iterator[str]:
    seeds = runs["seed"].nunique()
    count = f"{seeds} paired seeds." if seeds > 1 else "One seed."
    yield f"{count} Each column's best is bold. A strategy has one f across its row."
    if version := shown.get("auto"):
        yield f"With the attacks of auto, version {version}."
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
