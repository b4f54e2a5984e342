"""Run what a result folder lacks, in parallel."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import joblib
import pandas as pd
import torch

from fedpoison.engines import resolve_engine
from fedpoison.engines.preflight import check_memory, memory_free, memory_needed
from fedpoison.experiment import Experiment
from fedpoison.sweeps.progress import Bar
from fedpoison.sweeps.store import Runtime, Store, run_key
from fedpoison.sweeps.sweep import Cell
from fedpoison.sweeps.worker import work, work_for

_BYTES_PER_PROCESS = 700_000_000


@dataclass(frozen=True)
class Outcome:
    """A sweep's runs: each one's coordinates and key, and why any of them failed."""

    store: Store
    runs: list[tuple[dict[str, Any], str]]
    failures: dict[str, str]

    def table(self) -> pd.DataFrame:
        """A row for each run: the swept keys, the seed, the status and the metrics."""
        rows = []
        for coordinates, key in self.runs:
            if key in self.failures:
                rows.append({**coordinates, "status": "failed"})
                continue
            result = self.store.load(key)
            untrained = {f"untrained_{name}": value for name, value in result.untrained.items()}
            measured = {**result.metrics, **untrained, "rounds_run": result.rounds}
            rows.append({**coordinates, "status": result.status, **measured})
        table = pd.DataFrame(rows)
        first = [*self.swept, "seed"]
        return table[first + [column for column in table if column not in first]].assign(
            run=[key for _, key in self.runs]
        )

    @property
    def swept(self) -> list[str]:
        return list({key: None for keys, _ in self.runs for key in keys if key != "seed"})


def run_cells(cells: Sequence[Cell], store: Store, runtime: Runtime, jobs: int | None) -> Outcome:
    """By default, with as many jobs as the cores and the memory allow."""
    resolve_engine(runtime.engine)
    keys = [run_key(cell.experiment, runtime) for cell in cells]
    missing = {
        k: cell.experiment for k, cell in zip(keys, cells, strict=True) if not store.holds(k)
    }
    failures: dict[str, str] = {}
    if missing:
        jobs = _preflight(list(missing.values()), runtime, jobs)
        store.create()
        with Bar(missing, stored=len(set(keys)) - len(missing)) as bar:
            for finished in _dispatch(missing, store, runtime, jobs, bar):
                for key, failure in finished.items():
                    bar.reach(key, missing[key].rounds)
                    if failure is not None:
                        failures[key] = failure
    runs = [(cell.coordinates, key) for cell, key in zip(cells, keys, strict=True)]
    return Outcome(store, runs, failures)


def _preflight(experiments: Sequence[Experiment], runtime: Runtime, jobs: int | None) -> int:
    device = torch.device(runtime.device)
    largest = max(experiments, key=memory_needed)
    check_memory(largest, device)
    for data in {repr(experiment.data): experiment.data for experiment in experiments}.values():
        data.prepare()
    if jobs is None:
        shared = device.type == "cuda" or runtime.engine == "flower"
        jobs = 1 if shared else joblib.cpu_count() // runtime.threads
    fitting = memory_free(device) // (memory_needed(largest) + _BYTES_PER_PROCESS)
    return max(1, min(jobs, fitting, len(experiments)))


def _dispatch(
    runs: Mapping[str, Experiment], store: Store, runtime: Runtime, jobs: int, bar: Bar
) -> Iterator[dict[str, str | None]]:
    if jobs == 1:
        yield work(runs, runtime, store, bar.reach)
        return
    # A simulation is slow to start, so each job gets one. Local runs are handed out singly.
    keys = list(runs)
    shares = jobs if runtime.engine == "flower" else len(keys)
    tasks = (
        joblib.delayed(work_for)(os.getpid(), {k: runs[k] for k in keys[i::shares]}, runtime, store)
        for i in range(shares)
    )
    with joblib.parallel_config("loky", inner_max_num_threads=runtime.threads):
        yield from joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)(tasks)
