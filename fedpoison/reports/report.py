"""A report, and its files: figures, tables, and one page that holds them all."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, Template
from matplotlib.figure import Figure

from fedpoison.reports import (
    backdoors,
    layout,
    papers,
    pictures,
    rejections,
    sources,
    style,
    tables,
    trace,
)
from fedpoison.reports.captions import caption
from fedpoison.reports.tables import Table
from fedpoison.sweeps.store.folder import clear_reports
from fedpoison.sweeps.store.outcome import Outcome

_MAX_APART = 12  # tables that also get a file of their own


@dataclass(frozen=True)
class Report:
    """What a study shows of its `runs`. `kept` figures were drawn by a script, and stay."""

    title: str
    runs: pd.DataFrame
    tables: Sequence[Table] = ()
    figures: Mapping[str, Figure] = field(default_factory=dict)
    sheets: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    kept: Sequence[str] = ()
    details: Sequence[Table] = ()  # further tables, which are in the files and are not printed
    of_sources: Sequence[Table] = ()  # and those that only the page has
    captions: Mapping[str, str] = field(default_factory=dict)  # for figures that have no usual one
    findings: Sequence[str] = ()  # in plain words, before all else
    listings: Mapping[str, str] = field(default_factory=dict)  # by the name of their file


@style.styled()
def completed(report: Report, outcome: Outcome[Any]) -> Report:
    """With the figures and the details that every report has."""
    runs, whole = report.runs, layout.finished(report.runs)
    right = replace(outcome, runs=[outcome.runs[place] for place in whole.index])
    with style.placing(layout.rules(runs)):
        by_source, of_first_seed = _of_first_seed(right, whole) if right.runs else ([], {})
        figures = {**report.figures, **backdoors.figures(right, whole)}
    if runs["seed"].nunique() == 1:
        for figure in figures.values():
            style.qualify(figure, "one seed")
    figures = {name: style.finish(figure) for name, figure in (figures | of_first_seed).items()}
    return replace(report, figures=figures, of_sources=by_source)


@style.styled()
def publish(report: Report, outcome: Outcome[Any]) -> list[str]:
    """Write it whole, with its page. Gives the files' names.

    The folder's other reports go, but for the files of the command's own.
    """
    report, folder = completed(report, outcome), outcome.store.folder
    runs, figures, kept = report.runs, report.figures, report.kept
    summaries = [*report.tables, *report.details]
    spared = [f"{name}.{kind}" for name in kept for kind in ("png", "pdf")]
    clear_reports(folder, but=[*spared, *outcome.study.files])
    sheets = {"results": runs, **report.sheets}
    files = [tables.write_csv(sheet, folder / f"{name}.csv") for name, sheet in sheets.items()]
    for name, figure in figures.items():
        files += style.save(figure, folder, name)
    several = len(summaries) > 1
    texts = {
        "table.md": "\n\n".join(
            [*map(tables.as_markdown, report.findings), *map(Table.markdown, summaries)]
        ),
        **report.listings,
        "table.tex": "\n\n".join(
            table.latex(titled=len(report.tables) > 1) for table in report.tables
        ),
    }
    for place, table in enumerate(summaries[:_MAX_APART] if several else (), 1):
        texts[f"table-{place}.tex"] = table.latex()
    files += [tables.write_text(text, folder / name) for name, text in texts.items()]

    keys = filter(outcome.store.holds, dict.fromkeys(key for _, key in outcome.runs))
    abouts = [outcome.store.about(key) for key in keys]
    if cited := papers.cited(about["experiment"] for about in abouts):
        bibtex = "\n\n".join(paper.bibtex() for paper, _ in cited)
        files.append(tables.write_text(bibtex, folder / "references.bib"))
    page = template("page.html").render(
        title=report.title,
        findings=report.findings,
        listings=report.listings,
        tables=report.tables,
        details=[*report.details, *report.of_sources],
        figures={
            name: (_embedded(folder / f"{name}.png"), report.captions.get(name) or caption(name))
            for name in [*kept, *figures]
        },
        failures=dict.fromkeys(outcome.failures.values()),
        settings=outcome.study.settings,
        papers=cited,
        origin={"command": outcome.study.command, **_versions(abouts)},
    )
    files.insert(0, tables.write_text(page, folder / "report.html"))
    return [path.name for path in files]


def template(name: str) -> Template:
    """One of this package's, which escapes all text."""
    loader = PackageLoader("fedpoison", "reports")
    return Environment(loader=loader, autoescape=True).get_template(name)


def _of_first_seed(outcome: Outcome, runs: pd.DataFrame) -> tuple[list[Table], dict[str, Figure]]:
    by_source, partitions = sources.report(outcome)
    figures = rejections.figures(outcome, runs) | trace.figures(outcome)
    figures |= pictures.figures(outcome) | partitions
    for figure in figures.values():
        style.qualify(figure, "one seed")
    return by_source, figures


def _versions(abouts: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """And the runtime. Where the runs differ, each value is given."""
    facts = pd.DataFrame([about["runtime"] | about["versions"] for about in abouts], dtype=object)
    return {name: ", ".join(map(str, values.dropna().unique())) for name, values in facts.items()}


def _embedded(path: Path) -> str:
    return "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()
