"""The runs of a search: trained or found in the store, and kept in one table."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from fedpoison.comparison import endings
from fedpoison.errors import ConfigError
from fedpoison.experiment import Experiment
from fedpoison.reports import tables
from fedpoison.strategies import Mean
from fedpoison.sweeps.execute.runner import run_cells
from fedpoison.sweeps.plan.sweep import Broken, Cell
from fedpoison.sweeps.store.outcome import Outcome
from fedpoison.sweeps.store.runs import Runtime, Store
from fedpoison.sweeps.store.study import TRIALS, JudgedStudy

_MEASURED_ROUNDS = 30
_MOST_ROWS = 100_000  # whose lengths are taken


@dataclass
class Trials:
    """Each run's coordinates start with `where`."""

    store: Store
    runtime: Runtime
    jobs: int | None
    study: JudgedStudy
    where: Mapping[str, Any] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    _tables: list[pd.DataFrame] = field(default_factory=list)
    _seconds: float = 0.0
    _trained: int = 0

    def run(self, entries: Sequence[Cell | Broken]) -> pd.DataFrame:
        """Their part of the table, which is also written to the folder."""
        outcome = self._outcome(at(self.where, entries))
        self._tables.append(endings.judged(outcome).drop(columns=endings.GAIN))
        self.failures |= outcome.failures
        tables.write_csv(self.table, self.store.folder / TRIALS)
        return self._tables[-1]

    @property
    def table(self) -> pd.DataFrame:
        """Of all the runs so far."""
        whole = pd.concat(self._tables, ignore_index=True)
        where = dict.fromkeys(key for table in self._tables for key in table.loc[:, :"seed"])
        first = [key for key in where if key != "seed"]
        return whole[[*first, *whole.columns.drop(first)]]

    @property
    def seconds_a_run(self) -> float:
        """On the clock, in the largest batch. Small ones leave cores idle, and have one attack."""
        return self._seconds / max(1, self._trained)

    def row_lengths(self, experiments: Sequence[Experiment]) -> list[float]:
        """For each, an honest row's median length over its first rounds, when nobody attacks."""
        cells = {}
        for place, e in enumerate(experiments):
            rounds = max(1, min(e.rounds, _MEASURED_ROUNDS, _MOST_ROWS // e.population.rows))
            brief = {"rounds": rounds, "evaluate_every": rounds, "attack_rounds": None}
            with suppress(ConfigError):
                cells[place] = Cell(
                    {"place": place}, e.replace(**brief, strategy=Mean(), trace=True)
                )
        lengths = [1.0] * len(experiments)
        for where, key in self._outcome([*cells.values()]).runs if cells else ():
            trace = self.store.trace(key) if self.store.holds(key) else None
            if trace is not None and 0 < (length := trace["norm"].median()) < float("inf"):
                lengths[where["place"]] = float(length)
        return lengths

    def _outcome(self, entries: Sequence[Cell | Broken]) -> Outcome[JudgedStudy]:
        start = time.monotonic()
        given = entries, self.store, self.runtime, self.jobs, self.study
        outcome = run_cells(*given, indexed=False, shown=False)
        if outcome.attempted and len(outcome.attempted) >= self._trained:
            self._seconds, self._trained = time.monotonic() - start, len(outcome.attempted)
        return outcome


def at(where: Mapping[str, Any], entries: Sequence[Cell | Broken]) -> list[Cell | Broken]:
    """With further coordinates, before their own."""
    return [replace(entry, coordinates={**where, **entry.coordinates}) for entry in entries]
