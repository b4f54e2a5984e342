"""A report, and its files: figures, tables, and one page that holds them all."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from fedpoison.reports import backdoors, pictures, rejections, sources, style, tables, trace
from fedpoison.reports.tables import Table
from fedpoison.sweeps.outcome import Outcome


@dataclass(frozen=True)
class Report:
    runs: pd.DataFrame
    tables: Sequence[Table]
    files: Sequence[str]


def publish(
    outcome: Outcome,
    runs: pd.DataFrame,
    title: str,
    summaries: Sequence[Table],
    figures: Mapping[str, Figure],
    settings: Mapping[str, str] | None = None,
) -> Report:
    folder = outcome.store.folder
    files = [tables.write_csv(runs, folder / "results.csv")]
    by_source, partitions = sources.report(outcome)
    figures = {**figures, **backdoors.figures(outcome, runs), **rejections.figures(outcome, runs)}
    figures |= trace.figures(outcome) | pictures.figures(outcome) | partitions
    for name, figure in figures.items():
        files += style.save(figure, folder, name)
    for name, render in (("table.md", Table.markdown), ("table.tex", Table.latex)):
        files.append(tables.write_text("\n\n".join(map(render, summaries)), folder / name))

    about = next((outcome.store.about(k) for _, k in outcome.runs if outcome.store.holds(k)), {})
    templates = Environment(loader=PackageLoader("fedpoison", "reports"), autoescape=True)
    page = templates.get_template("page.html").render(
        title=title,
        tables=[*summaries, *by_source],
        figures={name: _embedded(folder / f"{name}.png") for name in figures},
        failures=dict.fromkeys(outcome.failures.values()),
        facts={**(settings or {}), **about.get("runtime", {}), **about.get("versions", {})},
    )
    files.insert(0, tables.write_text(page, folder / "report.html"))
    return Report(runs, summaries, [path.name for path in files])


def _embedded(path: Path) -> str:
    return "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()
