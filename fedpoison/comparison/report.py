"""Everything that is made from a comparison's stored runs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from fedpoison import metrics
from fedpoison.comparison import boards, endings, ranking, scores
from fedpoison.comparison.design import CEILING, UNPOISONED
from fedpoison.errors import ConfigError
from fedpoison.reports import curves, heat_map, layout, style
from fedpoison.reports.notes import absences, assumed_f
from fedpoison.reports.report import Report, publish
from fedpoison.reports.tables import Table
from fedpoison.settings.keys import canonical, show
from fedpoison.support.records import CAUTIONS
from fedpoison.sweeps.plan.plot import Plot
from fedpoison.sweeps.store.outcome import Outcome

_TITLE = "Rules against attacks"
_AVERAGED = "A run that did not converge counts by the mean of its evaluations in its last fifth."
_MAX_DRAWN = 6  # points of further axes that get figures of their own


def describe(settings: Mapping[str, Any]) -> dict[str, str]:
    """The settings that all cells share, as text."""
    varied = ("strategy", "attack")
    return {key: str(show(v)) for key, v in settings.items() if canonical(key) not in varied}


def replotted(outcome: Outcome, plot: Plot) -> Outcome:
    """To be ranked and drawn with other choices."""
    if "parts" not in outcome.shown and plot.given.keys() - {"metric"}:
        raise ConfigError("a comparison has a figure to lay out only if it sweeps a further key")
    if plot.metric in outcome.shown.get("undirected", ()):
        raise ConfigError(f"{plot.metric!r} had no attribute higher_is_better to rank by")
    shown, chart = outcome.shown, plot.among(outcome.swept).over(outcome.shown.get("plot", {}))
    return replace(
        outcome, shown={**shown, "metric": plot.metric or shown["metric"], "plot": chart}
    )


def parts(outcome: Outcome) -> Iterator[tuple[dict[str, Any], Outcome]]:
    """Each point of the further axes, with its runs as a comparison of their own."""
    for part in outcome.shown.get("parts", [{"where": {}}]):
        runs = [
            ({k: v for k, v in where.items() if k not in part["where"]}, key)
            for where, key in outcome.runs
            if part["where"].items() <= where.items()
        ]
        yield part["where"], replace(outcome, runs=runs, shown=outcome.shown | part)


def leaderboard(outcome: Outcome) -> pd.DataFrame:
    """Of all the parts that have a result, with a column for each further axis."""
    metric, found = _metric(outcome, outcome.table()), []
    with metrics.higher_is_better(outcome.shown.get("rising", ())):
        for where, part in parts(outcome):
            if metric in (runs := endings.judged(part, metric)):
                board = scores.leaderboard(runs, metric, part.shown.get("blind"))
                found.append(pd.concat([pd.DataFrame(where, board.index), board], axis=1))
    whole = pd.concat(found, ignore_index=True)
    whole.attrs["metric"] = metric
    return whole


def write(outcome: Outcome) -> Report:
    """The boards and figures of every part, and the page."""
    runs, settings = outcome.table(), outcome.shown["settings"]
    if layout.stored(runs).empty:
        return publish(outcome, runs, _TITLE, [], {}, settings)
    metric, tables = _metric(outcome, runs), []
    figures: dict[str, Figure] = {}
    board = leaderboard(outcome)
    with style.styled(), metrics.higher_is_better(outcome.shown.get("rising", ())):
        if "parts" in outcome.shown:
            figures |= _along_axes(endings.judged(outcome), board, metric, outcome)
        for place, (where, part) in enumerate(parts(outcome), 1):
            if metric in (own := endings.judged(part, metric)):
                name, suffix = layout.cell(where), f"-{place}" * bool(where)
                shown, drawn = _board(own, metric, part, name, drawn=place <= _MAX_DRAWN)
                tables += [
                    replace(t, title=": ".join(filter(None, [name, t.title]))) for t in shown
                ]
                figures |= {kind + suffix: figure for kind, figure in drawn.items()}
        sheets = {"leaderboard": board}
        return publish(outcome, runs, _TITLE, tables, figures, settings, sheets=sheets)


def _metric(outcome: Outcome, runs: pd.DataFrame) -> str:
    asked = outcome.shown["metric"]
    if asked and asked not in runs and (lacking := outcome.lacking(asked, runs)):
        raise ConfigError(lacking)
    return scores.main_metric(runs, asked)


def _board(
    runs: pd.DataFrame, metric: str, outcome: Outcome, name: str, *, drawn: bool
) -> tuple[list[Table], dict[str, Figure]]:
    board = scores.leaderboard(runs, metric, outcome.shown.get("blind"))
    notes = [*_notes(runs, outcome.shown), *cautions(outcome)]
    terms = ["One seed."] if runs["seed"].nunique() == 1 else []
    terms += [_AVERAGED] if runs.attrs["averaged"] else []
    terms += assumed_f(layout.finished(runs))
    tables = [boards.table(board, metric, notes, terms)]
    tables += boards.of_targets(runs, scores.main_metric(runs, None), terms)
    tables += filter(None, [ranking.table(runs, board, metric, terms)])
    if not drawn:
        return tables, {}
    means, compared = boards.grid(board, metric), runs[runs["strategy"] != UNPOISONED]
    figures = {"heat-map": heat_map.draw(means, metric, scores.sign(metric) > 0, name)}
    return tables, figures | _curves(layout.finished(compared), metric, outcome, name)


def _along_axes(
    runs: pd.DataFrame, board: pd.DataFrame, metric: str, outcome: Outcome
) -> dict[str, Figure]:
    """Each strategy's worst case, unless the plot gives the attacks a role."""
    chart, keys = {**outcome.shown["plot"], "metric": metric}, outcome.swept
    roles = [chart.get("along"), chart.get("lines"), *chart.get("panels", ())]
    if "attack" in roles:
        runs, title = runs[~runs["strategy"].isin([UNPOISONED, CEILING])], ""
    else:
        keys, title = [key for key in keys if key != "attack"], "Against the worst attack"
        runs = runs.merge(board[board["worst"]][outcome.swept].astype(runs[outcome.swept].dtypes))
    if "strategy" not in roles and not chart.get("lines"):
        chart["lines"] = "strategy"
    panels = [own for own in layout.lay_out(runs, keys, {"": chart}) if not own.runs.empty]
    return {"figure": curves.draw(panels, title, outcome.store.history)} if panels else {}


def cautions(outcome: Outcome) -> Iterator[str]:
    """Why a worst case may be milder than it seems: a rule never met some attack's poisons."""
    yield from outcome.outdated()
    yield from absences(outcome.table())
    for attack, reason in outcome.shown.get("skipped", {}).items():
        yield f"auto skipped {attack}: {reason}."
    for column, meaning in CAUTIONS.items():
        keys = outcome.recording(column)
        for attack in {where["attack"]: None for where, key in outcome.runs if key in keys}:
            yield f"Under {attack}, {meaning} in some rounds or all."


def _notes(runs: pd.DataFrame, shown: Mapping[str, Any]) -> Iterator[str]:
    seeds = runs["seed"].nunique()
    count = f"{seeds} paired seeds." if seeds > 1 else ""
    count += " Two leave wide intervals: use more." * (seeds == 2)
    yield (
        f"{count} Each column's best is bold. Under 'none' {_baseline(shown)}, and a rule expects "
        "as many as under an attack. 'clean mean' is the plain mean there."
    ).lstrip()
    if version := shown.get("auto"):
        yield f"With the attacks of auto, version {version}."
    if shown["tuned"]:
        chosen = (
            f"{row}: {show({k: v for k, v in c.items() if v})}" for row, c in shown["tuned"].items()
        )
        yield f"Tuned for the worst case on validation data. {'; '.join(chosen)}."
    if at_an_end := shown.get("at_an_end"):
        yield f"The choice for {', '.join(at_an_end)} is at an end of what tuning may try."


def _baseline(shown: Mapping[str, Any]) -> str:
    if "benign" not in shown:
        return "the attackers behave"
    exceptions = f" (but for {', '.join(shown['benign'])})" if shown["benign"] else ""
    return f"attackers that join are absent{exceptions}, so their data count as the attack's doing"


def _curves(runs: pd.DataFrame, metric: str, outcome: Outcome, title: str) -> dict[str, Figure]:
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
            rules = runs["strategy"][runs["attack"] != "none"].unique()
            absent = ", ".join(sorted({*rules} - {*shown["strategy"]}))
            heading = "\n".join(filter(None, [title, absent and f"Not recorded for {absent}"]))
            figures[name] = curves.draw(panels, heading, history, list(runs["strategy"].unique()))
    return figures
