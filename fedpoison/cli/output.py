"""What the commands print."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import joblib
import torch
from rich.console import Console

from fedpoison.engines.memory import tightest
from fedpoison.errors import counted
from fedpoison.support.files import as_typed
from fedpoison.sweeps.execute.estimate import estimate
from fedpoison.sweeps.execute.runner import preflight
from fedpoison.sweeps.execute.worker import checkpoint_seconds
from fedpoison.sweeps.plan.sweep import Broken, Cell
from fedpoison.sweeps.store.finding import Finder
from fedpoison.sweeps.store.outcome import Outcome
from fedpoison.sweeps.store.runs import Runtime, Store

if TYPE_CHECKING:
    from fedpoison.reports.report import Report

console = Console(markup=False, highlight=False, soft_wrap=True, emoji=False)

# Under batches or sampling nothing tests for convergence, so its absence is no failure.
_SAID = {
    "unconverged": "ran all their rounds",
    "cannot run": "that cannot be run",
    "undelivered": "whose attack was not delivered",
}


def show(report: "Report", outcome: Outcome[Any]) -> None:
    """Write a report, and print its tables and what became of its runs."""
    from fedpoison.reports.report import publish  # Matplotlib is slow to import

    files = publish(report, outcome)
    for finding in report.findings:
        console.print(f"\n{finding}")
    for table in report.tables:
        console.print(f"\n{table.title}", style="bold")
        # Only a terminal has a width to keep to.
        page = Console(width=None if console.is_terminal else 1000)
        for place, part in enumerate(table.for_terminal(page.width)):
            page.print(*([""] if place else []), part)
        for note in table.footnotes:
            console.print(note)
    for name, text in report.listings.items():
        console.print(f"\n{name}", style="bold")
        console.print(text)
    # Several panels may show one run.
    counts = report.runs.drop_duplicates("run")["status"].value_counts()
    console.print("\n" + ", ".join(f"{n} {_SAID.get(s, s)}" for s, n in counts.items()))
    if outcome.attempted is not None:
        trained = len(outcome.attempted - outcome.failures.keys())
        stored = {key for _, key in outcome.runs} - outcome.attempted - outcome.failures.keys()
        stored -= outcome.study.cannot_run.keys()
        console.print(f"Trained {counted(trained, 'run')}, and found {len(stored):,} stored.")
    console.print(f"Wrote to {as_typed(outcome.store.folder)}:", *files)
    _errors(outcome.failures[key] for _, key in outcome.runs if key in outcome.failures)


def dry_run(
    plan: Sequence[Cell | Broken], store: Store, runtime: Runtime, jobs: int | None
) -> bool:
    """Whether every run can be done. Nothing is written."""
    checkpoint_seconds()
    broken = [entry for entry in plan if isinstance(entry, Broken)]
    faults = [str(entry.error) for entry in broken if not entry.is_marked]
    keyed = map(Finder(store, runtime).keyed, plan)
    cells = {key: entry for key, entry in keyed if isinstance(entry, Cell)}
    missing = [cell for key, cell in cells.items() if not store.holds(key)]
    console.print(
        f"{counted(len(missing), 'run')} to do, {len(cells) - len(missing):,} stored, "
        f"{len(broken):,} that cannot be done."
    )
    for reason in dict.fromkeys(str(entry.error) for entry in broken if entry.is_marked):
        console.print(f"To be marked as 'cannot run': {reason}.")
    _errors(faults)
    if trained := [cell.experiment for cell in missing if cell.measure is None]:
        runtime = replace(runtime, device="cpu") if runtime.cluster else runtime  # as tried here
        jobs, device = preflight(missing, runtime, jobs), torch.device(runtime.device)
        needed, free, _ = max(tightest(e.setup, device, runtime.engine) for e in trained)
        console.print(
            f"Memory: about {needed / 1e9:,.2f} GB for the largest run, "
            f"of {free / 1e9:,.1f} GB free."
        )
        found = estimate(trained, device, runtime.threads)
        at_once = min(jobs, max(1, joblib.cpu_count() // runtime.threads))
        console.print(
            f"Time: about {timedelta(seconds=round(found.seconds / at_once))} of training on the "
            f"local engine, {jobs} at a time, if none stops early ({found.tried} tried)."
        )
        _errors(found.failures)
        faults += found.failures
    return not faults


def _errors(messages: Iterable[str]) -> None:
    for message, count in Counter(messages).items():
        Console(stderr=True).out(f"error in {count} of the runs: {message}", highlight=False)
