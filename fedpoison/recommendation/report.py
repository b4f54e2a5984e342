"""A recommendation in plain words, from its stored runs."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fedpoison import metrics
from fedpoison.comparison import boards, endings, scores
from fedpoison.comparison.design import NO_ATTACK
from fedpoison.errors import counted
from fedpoison.recommendation.variants import RECOMMENDED, UNDEFENDED, YOURS
from fedpoison.reports import layout, legends, notes, style
from fedpoison.reports.estimates import Estimate
from fedpoison.reports.report import Report
from fedpoison.reports.tables import Table
from fedpoison.sweeps.store.outcome import Outcome
from fedpoison.sweeps.store.study import RecommendationStudy

Recommended = Outcome[RecommendationStudy]

_TITLE = "What to deploy"
_CAPTION = (
    "The recommended recipe with models of other sizes. The gap between the lines is what the "
    "attackers can take. Bands are the 95% intervals of the tables."
)
_COLUMNS = ["no attack", "worst case", "found by"]


class Verdicts:
    """How each recipe did on the test set."""

    def __init__(self, outcome: Recommended) -> None:
        self.study = outcome.study
        self.runs = endings.judged(outcome).rename(columns={"recipe": "strategy"})
        self.metric = scores.main_metric(layout.stored(self.runs), self.study.metric)
        self.board = scores.cells(self.runs, self.metric)
        self._clean = self.board[self.board["attack"] == NO_ATTACK].set_index("strategy")
        self._worst = self.board[self.board["worst"]].set_index("strategy")

    @property
    def table(self) -> pd.DataFrame:
        """A row for each recipe."""
        parts = [
            cells[["mean", "low", "high"]].set_axis([name, f"{name}_low", f"{name}_high"], axis=1)
            for name, cells in (("clean", self._clean), ("worst", self._worst))
        ]
        whole = pd.concat([*parts, self._worst[["attack", "diverged"]]], axis=1)
        return whole.rename_axis("recipe").reset_index()

    def worst_attack(self, name: str) -> str | None:
        """The one that harms a recipe most, if it has met any."""
        attacked = self.board[
            (self.board["strategy"] == name) & (self.board["attack"] != NO_ATTACK)
        ]
        badness = scores.badness(attacked, self.metric).dropna()
        return None if badness.empty else attacked["attack"][badness.idxmax()]

    def texts(self, name: str) -> list[str]:
        """For `_COLUMNS`."""
        clean, worst = (self._cell(cells, name) for cells in (self._clean, self._worst))
        is_partial = (self.board["absent"][self.board["strategy"] == name] != "").any()
        said = [boards.cell_text(cell, self.metric) if cell else "–" for cell in (clean, worst)]
        return [said[0], said[1] + "‡" * bool(is_partial), worst.attack if worst else ""]

    def lead_over(self, name: str) -> Estimate:
        """How much better the recommended recipe's worst case is, seed by seed."""
        worst = self._by_seed.reindex(columns=[RECOMMENDED, name])
        return Estimate.of(worst[name] - worst[RECOMMENDED], self.metric, least=-1)

    @cached_property
    def _by_seed(self) -> pd.DataFrame:
        return scores.by_seed(self.runs, self.board[self.board["worst"]], self.metric)

    @staticmethod
    def _cell(cells: pd.DataFrame, name: str) -> Any:
        return next(cells[cells.index == name].itertuples(), None)


@style.styled()
def report(outcome: Recommended) -> Report:
    """Its findings, tables and figure, and the two files that deploy the recipe."""
    study = outcome.study
    if layout.stored(runs := outcome.table()).empty:
        return Report(_TITLE, runs)
    with metrics.higher_is_better(study.rising):
        verdicts = Verdicts(outcome)
        said = [*_findings(verdicts), *study.notes, *notes.cautions(outcome, runs)]
        return Report(
            _TITLE,
            runs,
            tables=[*_tables(verdicts)],
            figures={"figure": _along_sizes(verdicts)} if len(study.sizes) > 1 else {},
            sheets={"leaderboard": verdicts.table},
            captions={"figure": _CAPTION},
            findings=said,
            listings=study.listings,
        )


def _findings(verdicts: Verdicts) -> Iterator[str]:
    study, metric = verdicts.study, style.label(verdicts.metric)
    yield f"Deploy {', '.join(f'{key} = {value}' for key, value in study.recipe.items())}."
    clean, worst, attack = verdicts.texts(RECOMMENDED)
    others = [(YOURS, "Your own recipe"), (UNDEFENDED, "The undefended mean")]
    if verdicts.texts(YOURS) == verdicts.texts(UNDEFENDED):
        others = [(YOURS, "Your own recipe, which is the undefended mean,")]
    beside = "".join(
        f" {called} has {verdicts.texts(name)[0]}, and at worst {verdicts.texts(name)[1]}."
        for name, called in others
    )
    yield f"Its {metric} is {clean} with no attack, and at worst {worst}, under {attack}.{beside}"
    if (lead := verdicts.lead_over(YOURS)).mean <= 0 or lead.low <= 0:
        yield "These seeds do not show it to be safer than your own recipe."
    leads = {choice: verdicts.lead_over(name) for name, choice in study.undone.items()}
    clear = [choice for choice, lead in leads.items() if lead.low > 0 or lead.mean == np.inf]
    clear.sort(key=lambda choice: -leads[choice].mean)
    if unclear := [choice for choice in leads if choice not in clear]:
        unclear = [f"These seeds show no gain from {', '.join(unclear)}."]
    if leads:
        mattered = [f"What mattered, the most first: {', '.join(clear)}."] if clear else []
        yield " ".join([*mattered, *unclear])
    (_, assumed), *more = study.attackers.items()
    if more:
        cases = (f"With {count:,}, at worst: {verdicts.texts(name)[1]}." for name, count in more)
        yield " ".join([f"It was chosen for {counted(assumed, 'attacker')}.", *cases])


def _tables(verdicts: Verdicts) -> Iterator[Table]:
    study, metric = verdicts.study, verdicts.metric
    terms, label = (
        notes.terms(verdicts.runs[verdicts.runs["strategy"] == RECOMMENDED]),
        style.label(metric),
    )

    def table(title: str, header: list[str], rows: list[list[str]], *said: str) -> Table:
        marks = boards.footnotes([text for row in rows for text in row[1:]])
        return Table(title, header, rows, notes=[*said, *marks], terms=terms if not said else ())

    rows = [[name, *verdicts.texts(name)] for name in (RECOMMENDED, YOURS, UNDEFENDED)]
    yield table(
        f"{label.capitalize()}, on seeds that the search never used", ["recipe", *_COLUMNS], rows
    )
    if study.undone:
        rows = [
            [choice, name.partition(" = ")[2], verdicts.texts(name)[1], _gain(verdicts, name)]
            for name, choice in study.undone.items()
        ]
        note = "Each row takes back one choice, and keeps the others. The gain is seed by seed."
        yield table(
            "Which choices mattered", ["choice", "yours", "worst case then", "gain"], rows, note
        )
    if len(study.sizes) > 1:
        rows = [[name, f"{size:,}", *verdicts.texts(name)] for name, size in _by_value(study.sizes)]
        note = "Only the size differs from the recommended recipe."
        yield table("By the model's size", ["recipe", "parameters", *_COLUMNS], rows, note)
    if len(study.attackers) > 1:
        rows = [[f"{count:,}", *verdicts.texts(name)] for name, count in study.attackers.items()]
        note = "The rule expects as many as in the first row."
        yield table("With more attackers than assumed", ["attackers", *_COLUMNS], rows, note)


def _gain(verdicts: Verdicts, name: str) -> str:
    lead = verdicts.lead_over(name)
    return "all of it" if lead.mean == np.inf else lead.text(verdicts.metric)


def _by_value(named: Mapping[str, int]) -> list[tuple[str, int]]:
    return sorted(named.items(), key=lambda pair: pair[1])


def _along_sizes(verdicts: Verdicts) -> Figure:
    names, sizes = zip(*_by_value(verdicts.study.sizes), strict=True)
    cells = verdicts.table.set_index("recipe").reindex(names).replace(np.inf, np.nan)
    figure, (axes,) = style.panels(1)
    for place, (key, label) in enumerate({"clean": "no attack", "worst": "worst case"}.items()):
        colour, marker = style.COLOURS[3 * place], style.MARKERS[place]
        axes.plot(sizes, cells[key], color=colour, marker=marker, label=label)
        axes.fill_between(
            sizes, cells[f"{key}_low"], cells[f"{key}_high"], color=colour, alpha=0.2, lw=0
        )
    chosen = verdicts.study.sizes[RECOMMENDED]
    axes.axvline(chosen, color=style.GREY, linestyle=":", linewidth=1, label=RECOMMENDED)
    axes.set(xscale="log", xlabel="parameters of the model", ylabel=style.label(verdicts.metric))
    legends.add(figure, [axes], [], shared=True)
    return figure
