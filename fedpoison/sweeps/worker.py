"""Carry out some runs and store them, in this process or in one of a pool."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from functools import cache

import psutil
import torch

from fedpoison.engines import resolve_engine
from fedpoison.engines.loop import Listener
from fedpoison.errors import ClientError, ConfigError
from fedpoison.experiment import Experiment
from fedpoison.result import Result
from fedpoison.sweeps.store import Runtime, Store


def work(
    runs: Mapping[str, Experiment],
    runtime: Runtime,
    store: Store,
    on_round: Callable[[str, int], None] = lambda key, round: None,
) -> dict[str, str | None]:
    """Each run's failure by its key, or None where it was stored. Results go only to the store."""
    keys = list(runs)
    failures: dict[str, str | None] = dict.fromkeys(keys)

    def save(run: int, result: Result) -> None:
        store.save(keys[run], runs[keys[run]], runtime, result)
        on_round(keys[run], runs[keys[run]].rounds)

    def note(run: int, error: Exception) -> None:
        ours = isinstance(error, ClientError | ConfigError)
        failures[keys[run]] = str(error) if ours else f"{type(error).__name__}: {error}"

    listener = Listener(
        on_result=save, on_failure=note, on_round=lambda run, round: on_round(keys[run], round)
    )
    threads = torch.get_num_threads()
    torch.set_num_threads(runtime.threads)
    try:
        resolve_engine(runtime.engine)(list(runs.values()), torch.device(runtime.device), listener)
    finally:
        torch.set_num_threads(threads)
    return failures


def work_for(
    parent: int, runs: Mapping[str, Experiment], runtime: Runtime, store: Store
) -> dict[str, str | None]:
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
