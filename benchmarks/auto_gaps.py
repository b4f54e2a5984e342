"""`auto` beside the other attacks: `python -m benchmarks.auto_gaps unseen`, or `chosen`.

Runs are kept in results/auto-gaps, so it goes on from where it stopped.
"""

import argparse
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

import fedpoison as fp
from benchmarks import auto_tasks
from fedpoison.clients.attacks.auto import Auto
from fedpoison.comparison.design import Design
from fedpoison.comparison.endings import judged
from fedpoison.reports.estimates import Estimate
from fedpoison.settings.keys import show
from fedpoison.sweeps import Sweep
from fedpoison.sweeps.execute.runner import run_cells
from fedpoison.sweeps.plan.sweep import Broken, Cell
from fedpoison.sweeps.store.runs import Runtime, Store
from fedpoison.sweeps.store.study import ComparisonStudy

FOLDER = Path("results/auto-gaps")
ATTACKS = [
    *("planned", "planned(blind=True)", *(show(member) for member in Auto(version=1).members)),
    *("sign-flip", "ipm", "alie", "min-max", "min-sum", "mimic", "gradient-ascent", "fang"),
    *("optimal+alie", "optimal+ipm", "agr-tailored", "mpaf", "gaussian", "label-flip"),
]
SLOW = ["stationary", "takeover"]  # which get more seeds only where they lead on the first
ALLOWED = 0.01


def accuracies(name: str, task: dict[str, Any], seeds: int) -> pd.DataFrame:
    """As a comparison judges them: a row for each rule and attack, and a column for each seed."""
    settings = {"evaluate_every": task["rounds"] // 10, "diagnostics": False} | task
    design = Design(Sweep(settings=settings, seeds=seeds), auto_tasks.RULES, ATTACKS + SLOW, {})
    plan = [cell for cell in design.plan() if cell.coordinates["attack"] != "none"]

    def table(again: Collection[tuple[str, str]]) -> pd.DataFrame:
        def is_due(strategy: str, attack: str, seed: int) -> bool:
            return attack not in SLOW or not seed or (strategy, attack) in again

        return _trained([cell for cell in plan if is_due(**cell.coordinates)], FOLDER / name)

    first = table(())[0].unstack()
    leads = first[SLOW].rsub(first[[*map(show, Auto().members)]].min(axis=1), axis=0).stack()
    return table(leads.index[leads > ALLOWED]).dropna()


def _trained(plan: list[Cell | Broken], folder: Path) -> pd.DataFrame:
    """A cell in which every seed diverged counts as 0."""
    runtime = Runtime.of("local", "cpu", 1)
    runs = judged(run_cells(plan, Store(folder), runtime, None, ComparisonStudy()))
    runs = runs[runs["status"] != "undelivered"]
    table = runs.pivot(index=["strategy", "attack"], columns="seed", values="accuracy")
    lost = (runs["status"] == "diverged").groupby([runs["strategy"], runs["attack"]]).all()
    return table.mask(lost.reindex(table.index), 0 * table, axis=0)


def gaps(table: pd.DataFrame) -> pd.DataFrame:
    """For each rule: each version's worst case, and the latest one's clearest rival."""
    first, latest = ([*map(show, suite.members)] for suite in (Auto(version=1), Auto()))
    rows = []
    for rule in auto_tasks.RULES:
        cells = table.loc[rule]
        means = cells.mean(axis=1)
        worst = cells.loc[means[means.index.intersection(latest)].idxmin()]
        leads = {a: Estimate.of(worst - row) for a, row in cells.iterrows() if a not in latest}
        rival = max(leads, key=lambda attack: (leads[attack].low > ALLOWED, leads[attack].mean))
        rows.append(
            {"rule": rule, "version 1": means[first].min(), "auto": worst.mean(), "by": worst.name}
            | {"rival": rival, "lead": leads[rival].mean, "low": leads[rival].low}
        )
    return pd.DataFrame(rows).assign(missed=lambda found: found["low"] > ALLOWED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", choices=["chosen", "unseen"])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", fp.ConvergenceWarning)
    for name, task in getattr(auto_tasks, options.tasks)(FOLDER).items():
        table = accuracies(name, task, options.seeds)
        table.to_csv(FOLDER / f"{name}.csv")
        print(f"\n{name}\n{gaps(table).round(3).to_string(index=False)}", flush=True)


if __name__ == "__main__":
    main()
