"""Everything that is made from a sweep's stored runs."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from fedpoison import metrics
from fedpoison.errors import ConfigError
from fedpoison.reports import curves, layout, style
from fedpoison.reports.notes import CUT_SHORT, absences, assumed_f
from fedpoison.reports.report import Report, publish
from fedpoison.reports.tables import Table, plus_minus
from fedpoison.settings.keys import canonical, labels, show
from fedpoison.support.records import CAUTIONS
from fedpoison.sweeps import Scenario
from fedpoison.sweeps.plan.plot import Plot
from fedpoison.sweeps.store.outcome import Outcome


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
        "settings": _settings(scenario),
    }


def _settings(scenario: Scenario) -> dict[str, str]:
    """Each key as text: one value where the panels agree, and else each panel's."""
    by_key: dict[str, dict[str, str]] = {}
    for sweep in scenario.panels:
        texts = {canonical(key): str(show(value)) for key, value in sweep.settings.items()}
        for axis, values in sweep.axes.items():
            names = [str(name) for name in labels(axis, list(values))]
            if isinstance(values, Mapping):
                names = [f"{name} ({show(own) or 'as it is'})" for name, own in values.items()]
            texts[axis] = ", ".join(names)
        for key, text in (texts | {"seeds": str(show(sweep.seeds))}).items():
            by_key.setdefault(key, {})[sweep.title] = text
    settings = {}
    for key, texts in by_key.items():
        if len(texts) == len(scenario.panels) and len({*texts.values()}) == 1:
            settings[key] = next(iter(texts.values()))
        else:
            settings |= {f"{key}, in {title}": text for title, text in texts.items()}
    return dict(sorted(settings.items(), key=lambda item: ", in " in item[0]))


def tabulated(
    outcome: Outcome, tabulate: Callable[[pd.DataFrame], Mapping[str, pd.DataFrame]]
) -> Outcome:
    """With a script's own tables in its index, where `report` finds them without the script."""
    if (runs := layout.finished(outcome.table())).empty:
        return outcome
    tables = [
        [title, list(map(str, table.columns)), table.map(str).to_numpy().tolist()]
        for title, table in tabulate(runs).items()
    ]
    outcome = replace(outcome, shown={**outcome.shown, "tables": tables})
    outcome.save()
    return outcome


def replotted(outcome: Outcome, plot: Plot) -> Outcome:
    """To be drawn with other choices."""
    if not plot.given:
        return outcome
    charts = outcome.shown["charts"] or {"": {}}
    changed = {title: {**plot.over(chart), "checked": True} for title, chart in charts.items()}
    return replace(
        outcome, shown={**outcome.shown, "charts": changed, "bare": True, "replot": True}
    )


def write(
    outcome: Outcome, draw: Callable[[pd.DataFrame], Any] | None = None, *, keep: bool = False
) -> Report:
    """The tables, the figure and the page. A script may `draw` the figure itself.

    With `keep`, the figure that a script drew earlier stays, and another plot goes beside it.
    """
    runs, title, figures = outcome.table(), outcome.shown["title"], {}
    finished = layout.finished(runs)
    asked = {chart.get("metric") for chart in outcome.shown["charts"].values()}
    lacking = [note for metric in asked if metric and (note := outcome.lacking(metric, runs))]
    if lacking and not asked <= {*runs, None}:
        raise ConfigError(lacking[0])
    panels = layout.lay_out(_untested_marked(runs, outcome), outcome.swept, outcome.shown["charts"])
    drawn = [panel for panel in panels if not panel.runs.empty]
    kept = ["figure"] if keep and (outcome.store.folder / "figure.png").is_file() else []
    for panel in drawn:
        if panel.x is None and panel.metric in asked and not outcome.recording(panel.metric):
            raise ConfigError(f"no run has {panel.metric!r} by round: plot it along a swept key")
    changed = ", ".join(outcome.shown.get("changed", ()))
    notes = [f"Changed from the scenario: {changed}"] if changed else []
    with style.styled():
        if drawn and (not kept or outcome.shown.get("replot")):
            history, heading = outcome.store.history, "" if outcome.shown.get("bare") else title
            figure = draw(finished) if draw else curves.draw(drawn, heading, history)
            figures["plot" if kept else "figure"] = figure
            if notes:
                lines = [figure.get_suptitle(), *textwrap.wrap(notes[0], width=70)]
                figure.suptitle("\n".join(lines).strip())
        notes += [*outcome.shown.get("notes", ()), *lacking, *outcome.outdated(), *absences(runs)]
        for column, meaning in CAUTIONS.items():
            if doubtful := outcome.recording(column):
                notes.append(f"In {len(doubtful):,} runs, {meaning} in some rounds or all.")
        summed = [panel for panel in panels if panel.metric in runs]  # not a history's column
        tables = [summary(panel, notes) for panel in summed]
        if "tables" in outcome.shown and not outcome.shown.get("replot"):
            tables = [replace(Table(*own), notes=notes) for own in outcome.shown["tables"]]
        settings = outcome.shown.get("settings")
        return publish(outcome, runs, title or "Results", tables, figures, settings, kept=kept)


def _untested_marked(runs: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    """A run on batches has no test of convergence, so a figure must not show it as failing one."""

    def tested(key: str) -> bool:
        settings = outcome.store.about(key)["experiment"]
        return not (settings["batch"] or settings["sampled"] or settings["availability"] < 1)

    if not (runs["status"] == "converged").any():
        return runs
    untested = [key for key in runs["run"][runs["status"] == "unconverged"] if not tested(key)]
    return runs.assign(status=runs["status"].mask(runs["run"].isin(untested), "finished"))


def summary(panel: layout.Panel, notes: Sequence[str] = ()) -> Table:
    """The metric's mean ± standard deviation over seeds, with a row for each x."""
    whole = panel if panel.asked is None else replace(panel, runs=panel.asked)
    alone = "measured" if panel.guides else "over seeds"
    columns = [(name or alone, runs, panel.metric) for name, runs in whole.lines()]
    if panel.line is None:
        columns += [(guide, whole.runs, guide) for guide in panel.guides]
    if panel.x is None:
        rows = [["last round", *(_cell(runs, metric) for _, runs, metric in columns)]]
    else:
        rows = [
            [style.number(x), *(_cell(runs[runs[panel.x] == x], m) for _, runs, m in columns)]
            for x in whole.runs[panel.x].unique()
        ]
        if panel.slopes:
            slopes = (panel.slope(layout.finished(runs), m) for _, runs, m in columns)
            rows.append(["slope", *(f"{slope:.2f}" for slope in slopes)])
    title = ": ".join(filter(None, [panel.title, style.label(panel.metric)]))
    header = [panel.x or "", *(name for name, _, _ in columns)]
    if any(cell.startswith("≥") for row in rows for cell in row[1:]):
        notes = [*notes, CUT_SHORT]
    terms = ["One seed."] if whole.runs["seed"].nunique() == 1 else []
    terms += assumed_f(panel.runs)
    return Table(title, header, rows, notes=notes, spread="one standard deviation", terms=terms)


def _cell(runs: pd.DataFrame, metric: str) -> str:
    if absent := layout.why_absent(runs):
        return absent
    if diverged := int((runs["status"] == "diverged").sum()):
        return "diverged" if diverged == len(runs) else f"{diverged}/{len(runs)} diverged"
    values, decimals = runs[metric], metrics.named(metric).decimals
    if values.isna().all():
        return "–"
    text = plus_minus(values.mean(), values.std() * (values.nunique() > 1), decimals)
    return f"≥ {text}" if layout.cut_short(runs, metric).any() else text
