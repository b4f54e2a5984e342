"""Everything that is made from a comparison's stored runs."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from fedpoison import metrics
from fedpoison.comparison import boards, endings, overview, ranking, scores
from fedpoison.comparison.design import CEILING, UNPOISONED, Keys, sides
from fedpoison.errors import ConfigError
from fedpoison.reports import curves, heat_map, layout, notes, style
from fedpoison.reports.report import Report
from fedpoison.reports.tables import Table
from fedpoison.settings.keys import canonical, show
from fedpoison.support.records import RULE_SECONDS
from fedpoison.sweeps.plan.plot import Plot
from fedpoison.sweeps.store.outcome import Outcome
from fedpoison.sweeps.store.study import Board, ComparisonStudy

Compared = Outcome[ComparisonStudy]

_TITLE = "Rules against attacks"
_MAX_DRAWN = 6  # points of further axes that get figures of their own


def describe(settings: Mapping[str, Any]) -> dict[str, str]:
    """The settings that all cells share, as text."""
    varied = ("strategy", "attack")
    return {key: str(show(v)) for key, v in settings.items() if canonical(key) not in varied}


def replotted(outcome: Compared, plot: Plot, rows: Keys, columns: Keys) -> Compared:
    """To be ranked and drawn with other choices."""
    study = outcome.study
    if not study.has_axes and plot.given.keys() - {"metric"}:
        raise ConfigError("a comparison has a figure to lay out only if it sweeps a further key")
    if plot.metric in study.undirected:
        raise ConfigError(f"{plot.metric!r} had no attribute higher_is_better to rank by")
    if rows or columns:
        rows, columns = sides(rows, columns, outcome.swept)
        study = replace(study, rows=rows, columns=columns)
    chart = plot.among(outcome.swept).over(study.plot)
    return replace(outcome, study=replace(study, metric=plot.metric or study.metric, plot=chart))


def parts(outcome: Compared) -> Iterator[tuple[Board, Compared]]:
    """Each point of the further axes, with its runs as a comparison of their own."""
    for part in outcome.study.parts:
        runs = [
            ({k: v for k, v in where.items() if k not in part.where}, key)
            for where, key in outcome.runs
            if part.where.items() <= where.items()
        ]
        yield part, replace(outcome, runs=runs)


def leaderboard(outcome: Compared) -> pd.DataFrame:
    """Of all the parts that have a result, with a column for each further axis."""
    metric, found = _metric(outcome, outcome.table()), []
    with metrics.higher_is_better(outcome.study.rising):
        for part, within in parts(outcome):
            if metric in (runs := endings.judged(within, metric)):
                runs[RULE_SECONDS] = [_seconds(key, outcome) for key in runs["run"]]
                board = scores.leaderboard(runs, metric, part.blind)
                found.append(pd.concat([pd.DataFrame(part.where, board.index), board], axis=1))
    whole = pd.concat(found, ignore_index=True)
    whole.attrs["metric"] = metric
    return whole


@style.styled()
def report(outcome: Compared) -> Report:
    """The boards and figures of every part."""
    if layout.stored(runs := outcome.table()).empty:
        return Report(_TITLE, runs)
    metric, board, tables = _metric(outcome, runs), leaderboard(outcome), []
    figures: dict[str, Figure] = {}
    study, each = outcome.study, []
    with metrics.higher_is_better(study.rising), style.placing(layout.rules(runs)):
        if study.has_axes:
            figures |= _along_axes(endings.judged(outcome), board, metric, outcome)
        for place, (part, within) in enumerate(parts(outcome), 1):
            if metric in (judged := endings.judged(within, metric)):
                each.append((part.where, judged))
                made, drawn = _board(judged, metric, part, within, drawn=place <= _MAX_DRAWN)
                prefix, suffix = (
                    (f"{layout.cell(part.where)}: ", f"-{place}") if part.where else ("", "")
                )
                tables += [replace(table, title=prefix + table.title) for table in made]
                figures |= {kind + suffix: figure for kind, figure in drawn.items()}
        sheets = {"leaderboard": board}
        if not (study.has_axes or study.rows or study.columns):
            return Report(_TITLE, runs, tables, figures, sheets)
        said = [*dict.fromkeys(text for part in parts(outcome) for text in cautions(*part))]
        whole = overview.tables(board, each, metric, study, said)
    return Report(_TITLE, runs, whole, figures, sheets, details=tables)


def _seconds(key: str, outcome: Compared) -> float:
    """The median, since the first round compiles kernels."""
    history = outcome.store.history(key) if outcome.store.holds(key) else {}
    return history[RULE_SECONDS].median() if RULE_SECONDS in history else math.nan


def _metric(outcome: Compared, runs: pd.DataFrame) -> str:
    asked = outcome.study.metric
    if asked and asked not in runs and (lacking := outcome.lacking(asked, runs)):
        raise ConfigError(lacking)
    return scores.main_metric(runs, asked)


def _board(
    runs: pd.DataFrame, metric: str, part: Board, outcome: Compared, *, drawn: bool
) -> tuple[list[Table], dict[str, Figure]]:
    board, terms = scores.leaderboard(runs, metric, part.blind), notes.terms(runs)
    said = [*_notes(runs, part), *_p_values(board), *cautions(part, outcome)]
    tables = [boards.table(board, metric, said, terms)]
    tables += boards.of_targets(runs, scores.main_metric(runs, None), terms)
    tables += filter(None, [ranking.table(runs, board, metric, terms)])
    if not drawn:
        return tables, {}
    means, compared = boards.grid(board, metric), runs[runs["strategy"] != UNPOISONED]
    name = layout.cell(part.where)
    shaded = heat_map.draw(means, metric, scores.sign(metric) > 0, name, boards.intervals(board))
    figures = {"heat-map": shaded}
    return tables, figures | _curves(layout.finished(compared), metric, outcome, name)


def _along_axes(
    runs: pd.DataFrame, board: pd.DataFrame, metric: str, outcome: Compared
) -> dict[str, Figure]:
    """Each strategy's worst case, unless the plot gives the attacks a role."""
    chart, keys = {**outcome.study.plot, "metric": metric}, outcome.swept
    roles = [chart.get("along"), chart.get("lines"), *chart.get("panels", ())]
    if "attack" in roles:
        runs, title = runs[~runs["strategy"].isin([UNPOISONED, CEILING])], ""
    else:
        keys, title = [key for key in keys if key != "attack"], "Against the worst attack"
        runs = runs.merge(board[board["worst"]][outcome.swept].astype(runs[outcome.swept].dtypes))
    if "strategy" not in roles and not chart.get("lines"):
        chart["lines"] = "strategy"
    panels = [panel for panel in layout.lay_out(runs, keys, {"": chart}) if not panel.runs.empty]
    return {"figure": curves.draw(panels, title, outcome.store.history)} if panels else {}


def cautions(part: Board, outcome: Compared) -> Iterator[str]:
    """Why a worst case may be milder than it seems: a rule never met some attack's poisons."""
    yield from notes.cautions(outcome, outcome.table())
    for attack, reason in part.skipped.items():
        yield f"auto skipped {attack}: {reason}."


def _notes(runs: pd.DataFrame, part: Board) -> Iterator[str]:
    seeds = runs["seed"].nunique()
    count = f"{seeds} paired seeds." if seeds > 1 else ""
    count += " Two leave wide intervals: use more." if seeds == 2 else ""
    yield (
        f"{count} Under 'none' {_baseline(part)}, and a rule expects "
        "as many as under an attack. 'clean mean' is the plain mean there."
    ).lstrip()
    if version := part.auto:
        yield f"With the attacks of auto, version {version}."
    if part.tuned:
        chosen = (
            f"{row}: {show({k: v for k, v in c.items() if v is not None})}"
            for row, c in part.tuned.items()
        )
        yield f"Tuned for the worst case on validation data. {'; '.join(chosen)}."
    if at_an_end := part.at_an_end:
        yield f"The choice for {', '.join(at_an_end)} is at an end of what tuning may try."


def _p_values(board: pd.DataFrame) -> Iterator[str]:
    tested = board.dropna(subset="worst_p_value").sort_values(["worst_p_value"], ascending=False)
    if len(tested) > 1:
        each = (f"{cell.strategy} {cell.worst_p_value:.2g}" for cell in tested.itertuples())
        yield f"Holm's p against the best worst case: {', '.join(each)}."


def _baseline(part: Board) -> str:
    if part.benign is None:
        return "the attackers behave"
    exceptions = f" (but for {', '.join(part.benign)})" if part.benign else ""
    return f"attackers that join are absent{exceptions}, so their data count as the attack's doing"


def _curves(runs: pd.DataFrame, metric: str, outcome: Compared, title: str) -> dict[str, Figure]:
    @cache
    def history(key: str) -> pd.DataFrame:
        """A diagnostic swings from round to round, so it is drawn as a moving average."""
        rounds = outcome.store.history(key)
        noisy = rounds.columns.intersection(["honest_distance", "attacker_weight"])
        between = rounds[noisy].interpolate(limit_area="inside")
        window = max(1, (int(runs["rounds_run"].max()) // 20))
        return rounds.assign(**between.rolling(window, min_periods=1).mean())

    figures: dict[str, Figure] = {}
    if runs.empty:
        return figures
    shift, weight = "honest_distance", "attacker_weight"
    attacked, order = runs[runs["attack"] != "none"], list(runs["strategy"].unique())
    for name, drawn in {"curves": [metric], "distance": [shift], "weight": [weight, shift]}.items():
        among = runs if name == "curves" else attacked
        shown = among.loc[[drawn[0] in history(key) for key in among["run"]]]
        panels = [
            layout.Panel("no attack" if attack == "none" else attack, cell, None, "strategy", each)
            for attack, cell in shown.groupby("attack", sort=False)
            for each in drawn
        ]
        if panels:
            absent = ", ".join(sorted({*attacked["strategy"]} - {*shown["strategy"]}))
            heading = "\n".join(filter(None, [title, absent and f"Not recorded for {absent}"]))
            columns = None if len(drawn) == 1 else 2 if len(panels) % 4 else 4
            figures[name] = curves.draw(panels, heading, history, order, columns)
    return figures
