"""Run a comparison, from Python or from the command."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch

from fedpoison import metrics
from fedpoison.clients import Knowledge
from fedpoison.comparison import endings, report
from fedpoison.comparison.design import Choice, Comparison
from fedpoison.comparison.suites import named_or_auto
from fedpoison.comparison.tuning import Grid, Search
from fedpoison.errors import ClientError, ConfigError, brief
from fedpoison.experiment import Experiment
from fedpoison.reports import layout, tables
from fedpoison.reports.report import publish
from fedpoison.settings.keys import canonical
from fedpoison.support.files import anchored
from fedpoison.sweeps import Sweep
from fedpoison.sweeps.execute.runner import run_cells
from fedpoison.sweeps.plan.sweep import Broken, Cell, runnable
from fedpoison.sweeps.store.outcome import Outcome
from fedpoison.sweeps.store.runs import Runtime, Store
from fedpoison.sweeps.store.study import TRIALS, Board, ComparisonStudy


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
    axes: Mapping[str, Sequence[Any]] | None = None,
    tensorboard: bool = False,
) -> pd.DataFrame:
    """Run each rule against each attack, and against none, on the same seeds.

    The keywords that are not listed here are the options of `fedpoison run` of the same names.

    Args:
        settings: the task that all the runs share.
        strategies: the rules.
        attacks: by default the settings' attack, or else `auto`.
        seeds: a count, or a list.
        metric: what is ranked.
        tune: whether to tune each rule first. Giving `rates` or `radii` to try implies it.
        out: a folder in which to keep the runs and the reports.
        axes: values for further dotted keys. Each combination has its own rows.

    Returns:
        A row for each pair, as docs/compare.md describes.

    Examples:
        >>> import fedpoison as fp
        >>> small = fp.Experiment(data="logistic(size=200, dim=5)", model="logistic", rounds=9)
        >>> board = fp.compare(small.replace(attack="ipm", poisons=9), ["cwtm"], seeds=2, jobs=1)
        >>> board[["strategy", "attack"]].values.tolist()
        [['clean mean', 'none'], ['cwtm', 'none'], ['cwtm', 'ipm']]
    """
    if isinstance(settings, Experiment):
        settings = settings._as_given()
    if attacks is None:
        attacks = named_or_auto([v for key, v in settings.items() if canonical(key) == "attack"])
    listed = [[specs] if isinstance(specs, str) else specs for specs in (strategies, attacks)]
    grid = Grid(rates, radii) if tune or rates or radii else None
    with anchored(), ExitStack() as stack:
        if tensorboard and not out:
            raise ConfigError("tensorboard writes to the result folder: give `out`")
        further = {canonical(key): values for key, values in (axes or {}).items()}
        for key, values in further.items():
            if isinstance(values, str) or not isinstance(values, Collection):
                raise ConfigError(f"the axis {key!r} needs a list of values, not {brief(values)}")
        if further.keys() & {"strategy", "attack"}:
            raise ConfigError("give the strategies and the attacks as such, and not as `axes`")
        design = Comparison(Sweep(settings=settings, axes=further, seeds=seeds), *listed)
        store = Store(Path(out or stack.enter_context(TemporaryDirectory())))
        runtime = Runtime.of(engine, device, threads, ray, gpus, tensorboard)
        outcome = run(design, grid, metric, store, runtime, jobs)
        runs = outcome.table()
        if layout.stored(runs).empty:
            raise ClientError(next(iter(outcome.failures.values())))
        cautions = [text for part in report.parts(outcome) for text in report.cautions(*part)]
        for message in dict.fromkeys([*outcome.failures.values(), *cautions]):
            warnings.warn(message, stacklevel=2)
        if out:
            publish(report.report(outcome), outcome)
        return report.leaderboard(outcome)


def plan(comparison: Comparison, grid: Grid | None, metric: str | None) -> list[Cell | Broken]:
    """As many runs as `run` will do, of the same sizes."""
    entries: list[Cell | Broken] = []
    for _, design in comparison.designs:
        if grid is not None:
            design = design.for_tuning()
            entries += Search(design, grid).first_trials()
        entries += design.plan()
    _check_metric(metric or comparison.plot.metric, entries)
    return entries


def run(
    comparison: Comparison,
    grid: Grid | None,
    metric: str | None,
    store: Store,
    runtime: Runtime,
    jobs: int | None,
) -> Outcome[ComparisonStudy]:
    """Tune each rule if there is a `grid`, and then train every cell."""
    metric = metric or comparison.plot.metric
    designs = [
        (where, design.for_tuning() if grid else design) for where, design in comparison.designs
    ]
    planned = [design.plan() for _, design in designs]
    directions = _check_metric(metric, [cell for cells in planned for cell in runnable(cells)])
    study = ComparisonStudy(
        metric=metric,
        settings=report.describe(comparison.base.settings),
        averages="average_last"
        not in map(canonical, [*comparison.base.settings, *comparison.base.axes]),
        files=(TRIALS,) if grid else (),
        rising=tuple(name for name, higher in directions.items() if higher),
        undirected=tuple(name for name, higher in directions.items() if higher is None),
        plot=comparison.plot.given,
    )
    entries, parts, tried = [], [], []

    def train(where: Mapping[str, Any], trials: list[Cell | Broken]) -> pd.DataFrame:
        outcome = run_cells(_at(where, trials), store, runtime, jobs, study, indexed=False)
        tried.append(endings.judged(outcome).drop(columns=endings.GAIN))
        tables.write_csv(pd.concat(tried), store.folder / TRIALS)
        return tried[-1]

    for (where, design), cells in zip(designs, planned, strict=True):
        choices: dict[str, Choice] = {}
        at_an_end: list[str] = []
        if grid is not None:
            search = Search(design, grid)
            with metrics.higher_is_better(study.rising):
                choices = search.run(partial(train, where), metric)
            cells, at_an_end = design.plan(choices), search.at_an_end(choices)
        entries += _at(where, cells)
        board = Board(
            where=dict(where),
            tuned={strategy: asdict(choice) for strategy, choice in choices.items()},
            at_an_end=tuple(at_an_end),
            blind=tuple({c.coordinates["attack"]: 0 for c in runnable(cells) if _is_blind(c)}),
            auto=design.suite.version,
            skipped=design.suite.skipped,
        )
        parts.append(board)
    return run_cells(entries, store, runtime, jobs, replace(study, parts=tuple(parts)))


def _check_metric(metric: str | None, entries: Sequence[Cell | Broken]) -> dict[str, bool | None]:
    """Gives whether more is better, for each of the user's own metrics that says so."""
    experiments = [entry.experiment for entry in entries if isinstance(entry, Cell)]
    functions = {name: f for e in experiments for name, f in (e.metrics or {}).items() if f}
    directions = {name: getattr(f, "higher_is_better", None) for name, f in functions.items()}
    if metric is not None:
        metrics.check_metric(metric, [e.setup for e in experiments])
        if directions.get(metric, False) is None:
            raise ConfigError(
                f"to rank by {metric!r}, give it the attribute higher_is_better, True or False"
            )
    return directions


def _at(where: Mapping[str, Any], entries: Sequence[Cell | Broken]) -> list[Cell | Broken]:
    return [replace(entry, coordinates={**where, **entry.coordinates}) for entry in entries]


def _is_blind(cell: Cell) -> bool:
    """Whether its attackers know nothing but their own data, and the models that they are sent."""
    threat = cell.experiment.threat
    if threat.attack is None or cell.coordinates["attack"] == "none":
        return False
    knows_the_truth = any(group.target in ("true", "opposite") for group in threat.groups)
    return threat.knows in Knowledge.OWN_DATA and not knows_the_truth
