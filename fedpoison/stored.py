"""A result folder, opened from Python."""

import warnings
from dataclasses import replace
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from fedpoison import scenarios
from fedpoison.comparison import report as comparison
from fedpoison.comparison.design import Keys
from fedpoison.errors import ConfigError, brief, counted
from fedpoison.recommendation import report as recommendation
from fedpoison.reports import sweep
from fedpoison.reports.report import Report, completed, template
from fedpoison.result import Result
from fedpoison.sweeps.plan.plot import Plot
from fedpoison.sweeps.store.outcome import Outcome
from fedpoison.sweeps.store.study import ComparisonStudy, RecommendationStudy


class StoredResults:
    """The runs of the last command that used a folder. None of your code is run to read them."""

    def __init__(self, folder: str | Path) -> None:
        self._outcome = Outcome.read(Path(folder).expanduser())
        for sentence in self._outcome.outdated():
            warnings.warn(sentence, stacklevel=3)

    def __repr__(self) -> str:
        return f"<{counted(len(self._outcome.runs), 'run')} in {self._outcome.store.folder}>"

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each run, as in results.csv."""
        return self._outcome.table()

    @cached_property
    def history(self) -> pd.DataFrame:
        """A row for each run and round: the swept keys, `seed`, `run`, `round`, and its record."""
        store, parts = self._outcome.store, []
        for where, key in self._outcome.runs:
            if store.holds(key):
                rounds = store.history(key).reset_index()
                rounds = rounds.rename(columns={k: f"history.{k}" for k in (*where, "run")})
                parts.append(
                    pd.concat([pd.DataFrame({**where, "run": key}, rounds.index), rounds], axis=1)
                )
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """Those of its report, by their files' names, for you to change and save."""
        return dict(completed(*reported(self._outcome)).figures)

    def _repr_html_(self) -> str:
        report, _ = reported(self._outcome)
        said = "".join(f"<p>{escape(text)}</p>" for text in (repr(self), *report.findings))
        return said + template("tables.html").render(tables=report.tables)

    def result(self, run: str | int) -> Result:
        """Of the run with this key in the column `run`, or in this row of the table."""
        keys = [key for _, key in self._outcome.runs]
        key = run if isinstance(run, str) or not -len(keys) <= run < len(keys) else keys[run]
        if not isinstance(key, str) or key not in keys:
            raise ConfigError(
                f"there is no run {brief(run)}: take one from the table's column 'run'"
            )
        if not self._outcome.store.holds(key):
            cause = self._outcome.failures.get(key, "it has not finished")
            raise ConfigError(f"run {key} has no result: {cause}")
        return replace(self._outcome.store.load(key), status=self._outcome.status(key))  # type: ignore[arg-type]


def reported(
    outcome: Outcome[Any], plot: Plot | None = None, rows: Keys = (), columns: Keys = ()
) -> tuple[Report, Outcome[Any]]:
    """No user's code is run, so a figure that their script drew stays as it is."""
    plot, study = plot or Plot(), outcome.study
    if isinstance(study, ComparisonStudy):
        return comparison.report(comparison.replotted(outcome, plot, rows, columns)), outcome
    if rows or columns:
        raise ConfigError("only a comparison's table has rows and columns to choose")
    if isinstance(study, RecommendationStudy):
        if plot.given:
            raise ConfigError("a recommendation's report has no figure or metric to choose")
        return recommendation.report(outcome), outcome
    is_ours = study.drawn_by in scenarios.built_in()
    draw = scenarios.load(study.drawn_by).scenario(True).draw if is_ours else None
    return sweep.report(outcome, plot, draw), outcome


def load(folder: str | Path) -> StoredResults:
    """Open a result folder.

    Args:
        folder: one that a command has written.

    Returns:
        Its runs, with their `table`, their `history`, their `figures` and each one's `result(run)`.

    Examples:
        >>> import fedpoison as fp
        >>> stored = fp.load("results/quickstart")  # doctest: +SKIP
        >>> stored.table.groupby("poisons")["error"].min()  # doctest: +SKIP
    """
    return StoredResults(folder)
