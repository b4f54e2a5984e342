"""Run a comparison, from Python or from the command."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch

from fedpoison import metrics
from fedpoison.clients import Knowledge
from fedpoison.comparison import report
from fedpoison.comparison.design import Comparison, check_some_rule_runs
from fedpoison.comparison.suites import named_or_auto
from fedpoison.comparison.trials import Trials, at
from fedpoison.comparison.tuning import Tuner, Tuning, first_runs, shown
from fedpoison.errors import ClientError, ConfigError, brief
from fedpoison.experiment import Experiment
from fedpoison.reports import layout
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
    strategies: Sequence[Any] | Mapping[str, Any],
    attacks: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    seeds: int | Sequence[int] = 3,
    metric: str | None = None,
    tune: bool = False,
    search: Mapping[str, Any] | None = None,
    trials: int | None = None,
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
    rows: str | Sequence[str] = (),
    columns: str | Sequence[str] = (),
    tensorboard: bool = False,
) -> pd.DataFrame:
    """Run each rule against each attack, and against none, on the same seeds.

    The keywords that are not listed here are the options of `fedpoison run` of the same names.

    Args:
        settings: the task that all the runs share.
        strategies: the rules. Label one as `{"Ours": rule}`, or all of them by giving a dict.
        attacks: by default the settings' attack, or else `auto`.
        seeds: a count, or a list.
        metric: what is ranked.
        tune: whether to tune each rule's rate and radius first. The next four imply it.
        search: further dotted keys to tune, or other values for those two. Each has one value, a
            list, or a range such as `{"low": 0.01, "high": 1}`.
        trials: how many recipes each rule tries.
        rates: a list for the rate, as in `search`.
        radii: a list for the radius.
        out: a folder in which to keep the runs and the reports.
        axes: values for further dotted keys. Each combination has its own rows.
        rows: the keys down the side of the report's one table. By default "strategy".
        columns: those along its top. By default the `axes`. Without "attack", a cell is the worst.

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
    listed = [_listed(strategies), _listed(attacks)]
    is_tuned = tune or search or trials is not None or rates or radii
    tuning = Tuning.of(search, rates, radii, trials) if is_tuned else None
    with anchored(), ExitStack() as stack:
        if tensorboard and not out:
            raise ConfigError("tensorboard writes to the result folder: give `out`")
        further = {canonical(key): values for key, values in (axes or {}).items()}
        for key, values in further.items():
            if isinstance(values, str) or not isinstance(values, Collection):
                raise ConfigError(f"the axis {key!r} needs a list of values, not {brief(values)}")
        if further.keys() & {"strategy", "attack"}:
            raise ConfigError("give the strategies and the attacks as such, and not as `axes`")
        base = Sweep(settings=settings, axes=further, seeds=seeds)
        design = Comparison(base, listed[0], listed[1], rows, columns)
        store = Store(Path(out or stack.enter_context(TemporaryDirectory())))
        runtime = Runtime.of(engine, device, threads, ray, gpus, tensorboard)
        outcome = run(design, tuning, metric, store, runtime, jobs)
        runs = outcome.table()
        if layout.stored(runs).empty:
            raise ClientError(next(iter(outcome.failures.values())))
        cautions = [text for part in report.parts(outcome) for text in report.cautions(*part)]
        for message in dict.fromkeys([*outcome.failures.values(), *cautions]):
            warnings.warn(message, stacklevel=2)
        if out:
            publish(report.report(outcome), outcome)
        return report.leaderboard(outcome)


def _listed(specs: Any) -> Sequence[Any]:
    if isinstance(specs, Mapping) and "name" not in map(canonical, specs):
        return [{label: spec} for label, spec in specs.items()]
    return [specs] if isinstance(specs, str | Mapping) else specs


def plan(comparison: Comparison, tuning: Tuning | None, metric: str | None) -> list[Cell | Broken]:
    """About as many runs as `run` will do, of the same sizes."""
    entries: list[Cell | Broken] = []
    for _, design in comparison.designs:
        if tuning:
            entries += first_runs(for_trials := design.for_trials(), tuning.searches(for_trials))
        entries += (design.with_validation() if tuning else design).plan()
    check_some_rule_runs(entries)
    _check_metric(metric or comparison.plot.metric, entries)
    return entries


def run(
    comparison: Comparison,
    tuning: Tuning | None,
    metric: str | None,
    store: Store,
    runtime: Runtime,
    jobs: int | None,
) -> Outcome[ComparisonStudy]:
    """Tune each rule, if that is asked for, and then train every cell."""
    designs = [(where, d.with_validation() if tuning else d) for where, d in comparison.designs]
    planned = [design.plan() for _, design in designs]
    check_some_rule_runs([entry for entries in planned for entry in entries])
    study = ComparisonStudy(
        **terms(comparison.base, metric, [cell for cells in planned for cell in runnable(cells)]),
        files=(TRIALS,) if tuning else (),
        plot=comparison.plot.given,
        rows=comparison.rows,
        columns=comparison.columns,
    )
    entries, parts, trials = [], [], Trials(store, runtime, jobs, study)
    searches = [tuning.searches(design.for_trials()) if tuning else [] for _, design in designs]
    for (where, design), cells, own in zip(designs, planned, searches, strict=True):
        if own:
            trials.where = where
            with metrics.higher_is_better(study.rising):
                Tuner(design.for_trials(), own, trials, study.metric).run()
        chosen = {search: search.best for search in own if search.best}
        cells = design.plan({c.row: c.recipe for c in chosen.values()}) if chosen else cells
        entries += at(where, cells)
        board = Board(
            where=dict(where),
            tuned={candidate.row: shown(candidate.recipe) for candidate in chosen.values()},
            at_an_end=tuple(s.row for s, c in chosen.items() if s.space.at_an_end(c.proposed)),
            blind=tuple({c.coordinates["attack"]: 0 for c in runnable(cells) if _is_blind(c)}),
            auto=design.suite.version,
            skipped=design.suite.skipped,
        )
        parts.append(board)
    return run_cells(entries, store, runtime, jobs, replace(study, parts=tuple(parts)))


def terms(base: Sweep, metric: str | None, cells: Sequence[Cell | Broken]) -> dict[str, Any]:
    """The fields of a `JudgedStudy`: how the runs of these settings are to be ranked."""
    directions = _check_metric(metric := metric or base.metric, cells)
    return {
        "metric": metric,
        "settings": report.describe(base.settings),
        "averages": "average_last" not in map(canonical, [*base.settings, *base.axes]),
        "rising": tuple(name for name, higher in directions.items() if higher),
        "undirected": tuple(name for name, higher in directions.items() if higher is None),
    }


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


def _is_blind(cell: Cell) -> bool:
    """Whether its attackers know nothing but their own data, and the models that they are sent."""
    threat = cell.experiment.threat
    if threat.attack is None or cell.coordinates["attack"] == "none":
        return False
    knows_the_truth = any(group.target in ("true", "opposite") for group in threat.groups)
    return threat.knows in Knowledge.OWN_DATA and not knows_the_truth
