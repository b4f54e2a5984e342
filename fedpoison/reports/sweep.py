"""Everything that is made from a sweep's stored runs."""

import textwrap
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from fedpoison import metrics
from fedpoison.errors import ConfigError
from fedpoison.reports import curves, layout, style
from fedpoison.reports.report import Report, publish
from fedpoison.reports.tables import Table, plus_minus
from fedpoison.support.records import CAUTIONS
from fedpoison.sweeps import Scenario
from fedpoison.sweeps.outcome import Outcome
from fedpoison.sweeps.plot import Plot


def describe(scenario: Scenario) -> dict[str, Any]:
    """What a folder's index must keep of a scenario."""
    charts = {
        sweep.title: {**dict(sweep.plot), "guides": sweep.guides, "slopes": sweep.slopes}
        for sweep in scenario.panels
    }
    return {
        "kind": "sweep",
        "title": scenario.title,
        "charts": charts,
        "bare": scenario._is_plotted,
    }


def replotted(outcome: Outcome, plot: Plot) -> Outcome:
    """To be drawn with other choices."""
    if not plot.given:
        return outcome
    charts = outcome.shown["charts"] or {"": {}}
    changed = {title: {**plot.over(chart), "checked": True} for title, chart in charts.items()}
    return replace(
        outcome, shown={**outcome.shown, "charts": changed, "drawn_by": None, "bare": True}
    )


def write(outcome: Outcome, draw: Callable[[pd.DataFrame], Any] | None = None) -> Report:
    """The tables, the figure and the page. A script may `draw` the figure itself."""
    runs, title, figures = outcome.table(), outcome.shown["title"], {}
    finished = layout.finished(runs)
    asked = {chart.get("metric") for chart in outcome.shown["charts"].values()}
    lacking = [note for metric in asked if metric and (note := outcome.lacking(metric, runs))]
    if lacking and not asked <= {*runs, None}:
        raise ConfigError(lacking[0])
    panels = layout.lay_out(_untested_marked(runs, outcome), outcome.swept, outcome.shown["charts"])
    for panel in panels:
        if panel.x is None and panel.metric in asked and not outcome.recording(panel.metric):
            raise ConfigError(f"no run has {panel.metric!r} by round: plot it along a swept key")
    changed = ", ".join(outcome.shown.get("changed", ()))
    notes = [f"Changed from the scenario: {changed}"] if changed else []
    with style.styled():
        if panels:
            history, heading = outcome.store.history, "" if outcome.shown.get("bare") else title
            figure = draw(finished) if draw else curves.draw(panels, heading, history)
            figures["figure"] = figure
            if notes:
                lines = [figure.get_suptitle(), *textwrap.wrap(notes[0], width=70)]
                figure.suptitle("\n".join(lines).strip())
        notes += [*outcome.shown.get("notes", ()), *lacking]
        for column, meaning in CAUTIONS.items():
            if doubtful := outcome.recording(column):
                notes.append(f"In {len(doubtful):,} runs, {meaning} in some rounds or all.")
        summed = [panel for panel in panels if panel.metric in runs]  # not a history's column
        tables = [replace(summary(panel, outcome.absent), notes=notes) for panel in summed]
        return publish(outcome, runs, title or "Results", tables, figures)


def _untested_marked(runs: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    """A run on batches has no test of convergence, so a figure must not show it as failing one."""

    def tested(key: str) -> bool:
        settings = outcome.store.about(key)["experiment"]
        return not (settings["batch"] or settings["sampled"] or "availability" in settings)

    if not (runs["status"] == "converged").any():
        return runs
    untested = [key for key in runs["run"][runs["status"] == "unconverged"] if not tested(key)]
    return runs.assign(status=runs["status"].mask(runs["run"].isin(untested), "finished"))


def summary(panel: layout.Panel, absent: str) -> Table:
    """The metric's mean ± standard deviation over seeds, with a row for each x."""
    alone = "measured" if panel.guides else "over seeds"
    cell = partial(_cell, absent=absent)
    columns = [(name or alone, runs, panel.metric) for name, runs in panel.lines()]
    if panel.line is None:
        columns += [(guide, panel.runs, guide) for guide in panel.guides]
    if panel.x is None:
        rows = [["last round", *(cell(runs, metric) for _, runs, metric in columns)]]
    else:
        rows = [
            [style.number(x), *(cell(runs[runs[panel.x] == x], m) for _, runs, m in columns)]
            for x in panel.xs
        ]
        if panel.slopes:
            rows.append(["slope", *(f"{panel.slope(runs, m):.2f}" for _, runs, m in columns)])
    title = ": ".join(filter(None, [panel.title, style.label(panel.metric)]))
    header = [panel.x or "", *(name for name, _, _ in columns)]
    return Table(title, header, rows, spread="one standard deviation")


def _cell(runs: pd.DataFrame, metric: str, absent: str) -> str:
    if diverged := int((runs["status"] == "diverged").sum()):
        return "diverged" if diverged == len(runs) else f"{diverged}/{len(runs)} diverged"
    values, decimals = runs[metric], metrics.named(metric).decimals
    if values.isna().all():
        return absent if runs.empty else "–"
    return plus_minus(values.mean(), values.std(), decimals)
