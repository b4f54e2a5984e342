"""Run a comparison, from Python or from the command."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch

from fedpoison import metrics
from fedpoison.clients import Knowledge
from fedpoison.comparison import report, scores
from fedpoison.comparison.design import Choice, Design
from fedpoison.comparison.suites import named_or_auto
from fedpoison.errors import ClientError, unknown
from fedpoison.experiment import Experiment
from fedpoison.reports import layout, tables
from fedpoison.settings.keys import canonical
from fedpoison.support.files import anchored
from fedpoison.sweeps import Sweep
from fedpoison.sweeps.outcome import Outcome
from fedpoison.sweeps.runner import run_cells
from fedpoison.sweeps.store import Runtime, Store
from fedpoison.sweeps.sweep import Broken, Cell, runnable


@dataclass(frozen=True)
class Grid:
    """What tuning tries. Where one is empty, its default stands."""

    rates: Sequence[float] = ()
    radii: Sequence[float] = ()


def compare(
    settings: Experiment | Mapping[str, Any],
    strategies: Sequence[Any],
    attacks: Sequence[Any] | None = None,
    *,
    seeds: int | Sequence[int] = 3,
    metric: str | None = None,
    tune: bool = False,
    rates: Sequence[float] = (),
    radii: Sequence[float] = (),
    out: str | Path | None = None,
    engine: str = "local",
    device: str | torch.device | None = None,
    jobs: int | None = None,
    threads: int = 1,
    ray: str | None = None,
    gpus: float = 0.0,
) -> pd.DataFrame:
    """Run each strategy against each attack, and against none, on the same seeds.

    Returns a row for each pair, as docs/compare.md describes. With `out`, the runs and reports
    are kept in that folder. Giving `rates` or `radii` implies `tune`. Without `attacks`, it is the
    settings' attack, or else `auto`.
    """
    if isinstance(settings, Experiment):
        settings = {key: getattr(settings, key) for key in settings.model_fields_set}
    if attacks is None:
        attacks = named_or_auto([v for key, v in settings.items() if canonical(key) == "attack"])
    listed = [[specs] if isinstance(specs, str) else specs for specs in (strategies, attacks)]
    grid = Grid(rates, radii) if tune or rates or radii else None
    with anchored(), ExitStack() as stack:
        design = Design(Sweep(settings=settings, seeds=seeds), *listed)
        store = Store(Path(out or stack.enter_context(TemporaryDirectory())))
        runtime = Runtime.of(engine, device, threads, ray, gpus)
        outcome = run(design, grid, metric, store, runtime, jobs)
        runs = outcome.table()
        if layout.finished(runs).empty:
            raise ClientError(next(iter(outcome.failures.values())))
        for message in [*dict.fromkeys(outcome.failures.values()), *report.cautions(outcome)]:
            warnings.warn(message, stacklevel=2)
        if out:
            report.write(outcome)
    return scores.leaderboard(runs, scores.main_metric(runs, metric), outcome.shown["blind"])


def plan(design: Design, grid: Grid | None) -> list[Cell | Broken]:
    """As many runs as `run` will do, of the same sizes."""
    if grid is None:
        return design.plan()
    return [*design.for_tuning().trials(grid.rates, grid.radii), *design.for_tuning().plan()]


def run(
    design: Design,
    grid: Grid | None,
    metric: str | None,
    store: Store,
    runtime: Runtime,
    jobs: int | None,
) -> Outcome:
    if metric not in (None, *(names := [known.name for known in metrics.known()])):
        raise unknown("metric", metric, names)
    choices: dict[str, Choice] = {}
    if grid is not None:
        design = design.for_tuning()
        trials = run_cells(design.trials(grid.rates, grid.radii), store, runtime, jobs).table()
        tables.write_csv(trials, store.folder / "tuning.csv")
        choices = scores.choose(trials, metric)
    entries = design.plan(choices)
    unattacked = [cell for cell in runnable(entries) if cell.coordinates["attack"] == "none"]
    kept = [cell for cell in unattacked if cell.experiment.poisons and cell.experiment.attack]
    shown = {
        "kind": "comparison",
        "metric": metric,
        "settings": report.describe(design.base.settings),
        "tuned": {strategy: asdict(choice) for strategy, choice in choices.items()},
        "benign": [*{cell.coordinates["strategy"]: 0 for cell in kept}],
        "blind": [
            *{cell.coordinates["attack"]: 0 for cell in runnable(entries) if _is_blind(cell)}
        ],
        "auto": design.suite.version,
        "skipped": design.suite.skipped,
    }
    return run_cells(entries, store, runtime, jobs, shown)


def _is_blind(cell: Cell) -> bool:
    """Whether its attackers know nothing but their own data, and the models that they are sent."""
    attack, target = cell.experiment.attack, cell.experiment.target
    if attack is None or cell.coordinates["attack"] == "none":
        return False
    return attack.knows in Knowledge.OWN_DATA and target not in ("true", "opposite")
