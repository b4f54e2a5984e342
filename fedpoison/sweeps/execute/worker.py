"""Carry out some runs and store them, in this process or in one of a pool."""

import inspect
import os
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
import torch

from fedpoison import engines
from fedpoison.engines.local import Listener
from fedpoison.errors import FAILURES, ClientError, ConfigError, brief, cause_of
from fedpoison.result import Result
from fedpoison.support import trees
from fedpoison.support.backends import backend
from fedpoison.support.streams import holding, seeded
from fedpoison.support.surroundings import usual_torch
from fedpoison.sweeps.execute.files_read import FilesRead
from fedpoison.sweeps.execute.trunks import Ended, Trunk
from fedpoison.sweeps.plan.sweep import Cell, Measure
from fedpoison.sweeps.store.format_1 import by_participant
from fedpoison.sweeps.store.runs import Runtime, Store


def work(
    runs: Mapping[str, Cell],
    runtime: Runtime,
    store: Store,
    on_round: Callable[[str, int], None] = lambda key, round: None,
) -> dict[str, str | None]:
    """Each run's failure by its key, or None where it was stored. Results go only to the store.

    A trunk never fails: where it ends too soon, its runs play the rest themselves.
    """
    failures: dict[str, str | None] = dict.fromkeys(runs)
    trained = [key for key, cell in runs.items() if cell.measure is None]
    device, files = torch.device(runtime.device), FilesRead(runs, runtime)
    checkpoints = _Checkpoints(store, files)

    def end(key: str, ending: Result | BaseException) -> None:
        if isinstance(runs[key], Trunk):
            return
        if isinstance(ending, Result):
            store.save(key, runs[key], ending, files.of(key))
            on_round(key, runs[key].rounds)
        else:
            failures[key] = cause_of(ending)

    def reach(run: int, round: int, checkpoint: Callable[[], Any]) -> None:
        on_round(key := trained[run], round)
        if isinstance(trunk := runs[key], Trunk):
            _branch(trunk, round, checkpoint, partial(store.save_checkpoint, reads=files.of(key)))
        checkpoints.offer(key, checkpoint)

    def curves_at(run: int) -> Path | None:
        wanted = runtime.tensorboard and not isinstance(runs[key := trained[run]], Trunk)
        return store.curves(key, runs[key]) if wanted else None

    def resume(run: int) -> Any:
        state, reads = store.load_checkpoint(trained[run], device) or (None, {})
        files.add(reads)
        checkpoints.start_clock()
        return state and by_participant(state, runs[trained[run]].experiment.population)

    listener = Listener(
        curves_at=curves_at,
        on_result=lambda run, result: end(trained[run], result),
        on_failure=lambda run, error: end(trained[run], error),
        on_round=reach,
        resume=resume,
        also_measures=lambda run: getattr(runs[trained[run]], "measured", {}),
    )
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(runtime.threads)
        stack.enter_context(files.watched())
        stack.enter_context(backend(device).selected())
        for key, cell in runs.items():
            if cell.measure is not None:
                try:
                    result = _measured(cell, cell.measure, runtime)
                except FAILURES as error:
                    end(key, error)
                else:
                    end(key, result)
        if trained:
            run_all = engines.resolve_engine(runtime.engine)
            run_all([runs[key].experiment.setup for key in trained], device, listener)
    return failures


def _branch(
    trunk: Trunk, round: int, checkpoint: Callable[[], Any], save: Callable[[str, Any], None]
) -> None:
    if round == 1:  # a state that cannot be stored raises now, before any time is lost
        trees.flatten(checkpoint())
    for key, state in trunk.checkpoints(round, checkpoint).items():
        save(key, state)
    if round >= trunk.rounds:
        raise Ended


def _measured(cell: Cell, measure: Measure, runtime: Runtime) -> Result:
    trains = "run" in inspect.signature(measure).parameters
    handed = (
        {"run": partial(engines.run, engine=runtime.engine, device=runtime.device)}
        if trains
        else {}
    )
    code, seed = cell.users_code(), cell.experiment.seed
    seeding = seeded(seed, "measure") if code.has_code else nullcontext()
    with usual_torch(), code.own_globals(), holding(code.generators), seeding:
        values = measure(cell.experiment, **handed)
    metrics = {name: float(value) for name, value in values.items()}
    history = pd.DataFrame([metrics])
    return Result(
        status="measured", metrics=metrics, untrained={}, parameters=torch.empty(0), history=history
    )


def checkpoint_seconds() -> float:
    """A minute, or as FEDPOISON_CHECKPOINT_SECONDS says."""
    given = os.environ.get("FEDPOISON_CHECKPOINT_SECONDS") or "60"
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given)
    raise ConfigError(
        f"FEDPOISON_CHECKPOINT_SECONDS must be a number of seconds, like 60, not {brief(given)}"
    )


class _Checkpoints:
    """Saves a run at intervals."""

    def __init__(self, store: Store, files: FilesRead) -> None:
        self._store, self._files = store, files
        self._seconds = checkpoint_seconds()
        self.start_clock()

    def start_clock(self) -> None:
        self._due = time.monotonic() + self._seconds

    def offer(self, key: str, checkpoint: Callable[[], Any]) -> None:
        if time.monotonic() >= self._due:
            try:
                self._store.save_checkpoint(key, checkpoint(), self._files.of(key))
                self.start_clock()
            except (TypeError, ClientError, OSError) as error:
                cause = str(error).strip().splitlines()[-1]
                warnings.warn(f"a run goes on without checkpoints: {cause}", stacklevel=2)
                self._due = float("inf")


def work_for(
    parent: int, runs: Mapping[str, Cell], runtime: Runtime, store: Store
) -> dict[str, str | None]:
    """As `work`, in a process that ends with its parent."""
    _end_with(parent)
    return work(runs, runtime, store)


@cache
def _end_with(parent: int) -> None:
    """A pool's workers would otherwise outlive a command that was killed."""

    def watch() -> None:
        while os.getppid() == parent and psutil.pid_exists(parent):
            time.sleep(0.2)
        os._exit(1)

    if os.getpid() != parent:
        threading.Thread(target=watch, daemon=True).start()
