"""Run what a result folder lacks, in parallel."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import islice

import joblib
import torch
from joblib.externals.loky.process_executor import TerminatedWorkerError

from fedpoison.engines import memory
from fedpoison.experiment.idle_keys import check_heard
from fedpoison.metrics import own
from fedpoison.rounds.recorders.tensorboard import Curves
from fedpoison.settings.component import has_users_code
from fedpoison.support.backends import CPU, backend
from fedpoison.support.files import remove_abandoned
from fedpoison.support.once import looking_once
from fedpoison.support.provenance import command
from fedpoison.sweeps.execute.progress import Bar, round_cost
from fedpoison.sweeps.execute.trunks import trunks
from fedpoison.sweeps.execute.worker import checkpoint_seconds, work, work_for
from fedpoison.sweeps.plan.sweep import Broken, Cell, runnable
from fedpoison.sweeps.store.corrections import LATEST
from fedpoison.sweeps.store.description import unasked
from fedpoison.sweeps.store.finding import Finder
from fedpoison.sweeps.store.folder import clear_reports
from fedpoison.sweeps.store.outcome import Kind, Outcome
from fedpoison.sweeps.store.runs import Runtime, Store
from fedpoison.sweeps.store.study import SweepStudy

_UNNAMED = SweepStudy()
_BYTES_PER_PROCESS = 700_000_000
_WHILE_WORKERS_START = 1_000_000_000  # of `round_cost`: a second or two


def run_cells(
    plan: Sequence[Cell | Broken],
    store: Store,
    runtime: Runtime,
    jobs: int | None,
    study: Kind = _UNNAMED,  # type: ignore[assignment]
    *,
    indexed: bool = True,
    shown: bool = True,
) -> Outcome[Kind]:
    """By default, with as many jobs as the cores and the memory allow.

    If they are `indexed`, these runs become the folder's index, from which its reports are made.
    Unless they are `shown`, there is no progress bar.
    """
    runnable(plan)
    checkpoint_seconds()
    with looking_once():
        keyed = list(map(Finder(store, runtime).keyed, plan))
    cells = {key: entry for key, entry in keyed if isinstance(entry, Cell)}
    broken = {key: entry for key, entry in keyed if isinstance(entry, Broken)}
    failures = {key: str(entry.error) for key, entry in broken.items() if not entry.is_marked}
    marked = {key: str(entry.error) for key, entry in broken.items() if entry.is_marked}
    missing = {key: cell for key, cell in cells.items() if not store.holds(key)}
    runs = [(entry.coordinates, key) for key, entry in keyed]
    unasked_of = _unasked({key: cells[key] for key in cells if key not in missing}, store)
    study = replace(
        study, command=command(), corrections=LATEST, unasked=unasked_of, cannot_run=marked
    )
    outcome = Outcome(store, runs, study, failures, frozenset(missing))
    for key in cells.keys() - missing.keys() if runtime.tensorboard else ():
        _replay(key, cells[key], store)
    if missing:
        with ExitStack() as stack:
            if runtime.cluster:
                from fedpoison.engines.flower.simulation import joined  # Ray is slow to import

                stack.enter_context(joined(runtime.cluster, runtime.threads))
            else:
                jobs = preflight(list(missing.values()), runtime, jobs)
            store.create()
            stack.callback(remove_abandoned, store.folder / "runs")  # one failure ends all workers
            for key in missing:
                store.set_aside_damaged(key)
            _keep_starts(cells.values(), store)
            if indexed:
                clear_reports(store.folder, study.files)  # which are of other runs
                outcome.save()
            if shared := trunks(missing, store.has_checkpoint):
                for key in shared:
                    store.set_aside_damaged(key)
                bar = Bar(shared, what="shared beginnings", shown=shown)
                _carry_out(shared, store, runtime, jobs, bar)
                for key in shared:
                    store.drop_checkpoint(key)
            bar = Bar(missing, stored=len(cells) - len(missing), shown=shown)
            failures |= _carry_out(missing, store, runtime, jobs, bar)
    else:
        _keep_starts(cells.values(), store)
    if indexed:
        outcome.save()
    return outcome


def _unasked(stored: Mapping[str, Cell], store: Store) -> dict[str, list[str]]:
    """What stored runs have noted that this command did not ask for."""
    beyond = {key: unasked(store.about(key), cell.description) for key, cell in stored.items()}
    return {key: names for key, names in beyond.items() if names}


def _carry_out(
    runs: Mapping[str, Cell], store: Store, runtime: Runtime, jobs: int | None, bar: Bar
) -> dict[str, str]:
    """Why any of them failed."""
    failures = {}
    with bar:
        for finished in _dispatch(runs, store, runtime, jobs, bar):
            for key, failure in finished.items():
                bar.reach(key, runs[key].rounds)
                if failure is not None:
                    failures[key] = failure
    return failures


def _replay(key: str, cell: Cell, store: Store) -> None:
    """A stored run's curves, to stand beside the live ones."""
    if not (folder := store.curves(key, cell)).exists():
        with closing(Curves(folder)) as curves:
            curves.follow([row.dropna().to_dict() for _, row in store.history(key).iterrows()])


def _keep_starts(cells: Iterable[Cell], store: Store) -> None:
    for experiment in {id(c.experiment.start): c.experiment for c in cells}.values():
        store.keep_start(experiment)


def preflight(cells: Sequence[Cell], runtime: Runtime, jobs: int | None) -> int:
    """Check the batches, the memory and the data. Returns the number of runs to do at a time."""
    device, needed, free = torch.device(runtime.device), 0, CPU.free_memory()
    # A measurement may stream its data, so only it knows what it needs.
    if trained := [cell.experiment for cell in cells if cell.measure is None]:
        for experiment in trained:
            experiment.setup.check_batches()
            check_heard(experiment)
            own.names(experiment.setup)
        need = partial(memory.tightest, device=device, engine=runtime.engine)
        largest = max((e.setup for e in trained), key=lambda setup: need(setup).share)
        memory.check_memory(largest, device, runtime.engine)
        needed, free, _ = need(largest)
    for data in {id(cell.experiment.data): cell.experiment.data for cell in cells}.values():
        data.prepare()
    if jobs is None:
        shared = backend(device).has_one_queue or runtime.engine == "flower"
        jobs = 1 if shared else joblib.cpu_count() // runtime.threads
    return max(1, min(jobs, free // (needed + _BYTES_PER_PROCESS), len(cells)))


def _dispatch(
    runs: Mapping[str, Cell], store: Store, runtime: Runtime, jobs: int | None, bar: Bar
) -> Iterator[dict[str, str | None]]:
    if runtime.cluster and runtime.engine == "local":
        from fedpoison.sweeps.execute import cluster

        yield from cluster.dispatch(runs, store, runtime, runtime.cluster.gpus, jobs)
        return
    if runtime.cluster or jobs in (1, None):  # Flower spreads its own nodes over a cluster
        yield work(runs, runtime, store, bar.reach)
        return
    # A simulation is slow to start, so each job gets one. Local runs are handed out singly.
    store = Store(store.folder)  # without what it has checked, which is long
    shares = (jobs or 1) if runtime.engine == "flower" else len(runs)
    keys = list(runs)
    early = _early(runs, runtime)
    keys = keys[early:]
    tasks = (
        joblib.delayed(work_for)(os.getpid(), {k: runs[k] for k in keys[i::shares]}, runtime, store)
        for i in range(min(shares, len(keys)))
    )
    try:
        with joblib.parallel_config("loky", inner_max_num_threads=runtime.threads, mmap_mode="c"):
            pool = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)(tasks)
            with closing(pool):
                yield work(dict(islice(runs.items(), early)), runtime, store, bar.reach)
                yield from pool
    except TerminatedWorkerError:
        raise ChildProcessError(
            "a worker process was killed, perhaps for lack of memory. Finished runs are kept: "
            "run the command again, with fewer --jobs"
        ) from None


def _early(runs: Mapping[str, Cell], runtime: Runtime) -> int:
    """How many of the first runs this process does while its workers start, which takes seconds.

    It compiles their kernels meanwhile. A user's code stays in a worker, which may die of it.
    """
    if (runtime.engine, runtime.device) != ("local", "cpu"):
        return 0
    count = cost = 0
    for cell in runs.values():
        e = cell.experiment
        cost += cell.rounds * round_cost(e)
        theirs = (
            cell.measure
            or e.setup.users_code
            or e.lazy
            or e.metrics
            or has_users_code(*cell.experiments)
        )
        if cost > _WHILE_WORKERS_START or theirs:
            break
        count += 1
    return count
