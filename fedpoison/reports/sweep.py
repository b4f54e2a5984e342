"""Everything that is made from a sweep's stored runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from fedpoison.errors import ConfigError
from fedpoison.reports import curves, layout, notes, style
from fedpoison.reports.estimates import Estimate, diverged
from fedpoison.reports.report import Report
from fedpoison.reports.tables import Table
from fedpoison.settings.keys import canonical, labels, show
from fedpoison.settings.plugins import is_built_in
from fedpoison.sweeps import Scenario
from fedpoison.sweeps.plan.plot import Plot
from fedpoison.sweeps.store.outcome import Outcome
from fedpoison.sweeps.store.study import SweepStudy


def study_of(scenario: Scenario, name: str, changed: Sequence[str]) -> SweepStudy:
    """What a folder's index must keep of a scenario."""
    charts = {
        sweep.title: {**dict(sweep.plot), "guides": sweep.guides, "slopes": sweep.slopes}
        for sweep in scenario.panels
    }
    drawer = name if is_built_in(scenario.draw) else "a user's script"
    return SweepStudy(
        title=scenario.title,
        charts=charts,
        bare=scenario._is_plotted,
        settings=_settings(scenario),
        drawn_by=drawer if scenario.draw else None,
        changed=tuple(changed),
    )


def _settings(scenario: Scenario) -> dict[str, str]:
    """Each key as text: one value where the panels agree, and else each panel's."""
    by_key: dict[str, dict[str, str]] = {}
    for sweep in scenario.panels:
        texts = {canonical(key): str(show(value)) for key, value in sweep.settings.items()}
        for axis, values in sweep.axes.items():
            names = [str(name) for name in labels(axis, list(values))]
            if isinstance(values, Mapping):
                names = [
                    f"{name} ({show(variant) or 'as it is'})" for name, variant in values.items()
                ]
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
    outcome: Outcome[SweepStudy], tabulate: Callable[[pd.DataFrame], Mapping[str, pd.DataFrame]]
) -> Outcome[SweepStudy]:
    """With a script's own tables in its index, where `report` finds them without the script."""
    if (runs := layout.finished(outcome.table())).empty:
        return outcome
    tables = [
        (title, list(map(str, table.columns)), table.map(str).to_numpy().tolist())
        for title, table in tabulate(runs).items()
    ]
    outcome = replace(outcome, study=replace(outcome.study, tables=tables))
    outcome.save()
    return outcome


@style.styled()
def report(
    outcome: Outcome[SweepStudy], plot: Plot, draw: Callable[[pd.DataFrame], Any] | None
) -> Report:
    """Its tables and its figure, which a script may `draw` itself, or else with a `plot`'s choices.

    A figure that a user's script drew earlier stays, and another plot goes beside it.
    """
    study, runs, figures = outcome.study, outcome.table(), {}
    keeps = study.drawn_by and not draw and (outcome.store.folder / "figure.png").is_file()
    if plot.given:
        charts = {
            t: plot.over(c) | {"checked": True} for t, c in (study.charts or {"": {}}).items()
        }
        study, draw = replace(study, charts=charts, bare=True, tables=None), None
    asked = {chart.get("metric") for chart in study.charts.values()}
    lacking = [
        note
        for metric in asked
        if metric and (note := outcome.lacking(metric, _charting(metric, runs, study)))
    ]
    if lacking and not asked <= {*runs, None}:
        raise ConfigError(lacking[0])
    panels = layout.lay_out(_untested_marked(runs, outcome), outcome.swept, study.charts)
    drawn = [panel for panel in panels if not panel.runs.empty]
    for panel in drawn:
        if panel.x is None and panel.metric in asked and not outcome.recording(panel.metric):
            raise ConfigError(f"no run has {panel.metric!r} by round: plot it along a swept key")
    said = [f"Changed from the scenario: {', '.join(study.changed)}"] if study.changed else []
    if drawn and (not keeps or plot.given):
        history, heading = outcome.store.history, "" if study.bare else study.title
        with style.placing(layout.rules(runs)):
            figure = draw(layout.finished(runs)) if draw else curves.draw(drawn, heading, history)
        figures["plot" if keeps else "figure"] = figure
        figure.suptitle("\n".join([figure.get_suptitle(), *said]).strip())
    said += [*study.notes, *lacking, *notes.cautions(outcome, runs)]
    if study.tables is None:  # a history's column has no table
        tables = [summary(panel, said) for panel in panels if panel.metric in runs]
    else:
        tables = [Table(*table, notes=said) for table in study.tables]
    return Report(study.title or "Results", runs, tables, figures, kept=["figure"] if keeps else [])


def _charting(metric: str, runs: pd.DataFrame, study: SweepStudy) -> pd.DataFrame:
    """Those of the panels that show this metric."""
    others = [title for title, chart in study.charts.items() if chart.get("metric") != metric]
    return runs[~runs["panel"].isin(others)] if "panel" in runs else runs


def _untested_marked(runs: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    """A run on batches has no test of convergence, so a figure must not show it as failing one."""

    def tested(key: str) -> bool:
        settings = outcome.store.about(key)["experiment"]
        return not (settings["batch"] or settings["sampled"] or settings["availability"] < 1)

    if not (runs["status"] == "converged").any():
        return runs
    untested = [key for key in runs["run"][runs["status"] == "unconverged"] if not tested(key)]
    return runs.assign(status=runs["status"].mask(runs["run"].isin(untested), "finished"))


def summary(panel: layout.Panel, said: Sequence[str] = ()) -> Table:
    """The metric's mean over seeds, with a row for each x."""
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
        said = [*said, notes.CUT_SHORT]
    return Table(title, header, rows, notes=said, terms=notes.terms(whole.runs))


def _cell(runs: pd.DataFrame, metric: str) -> str:
    if absent := layout.why_absent(runs):
        return absent
    if count := int((runs["status"] == "diverged").sum()):
        return diverged(count, len(runs))
    text = Estimate.of(runs[metric], metric).text(metric)
    return f"≥ {text}" if layout.cut_short(runs, metric).any() else text
