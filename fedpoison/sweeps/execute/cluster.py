"""Runs on a Ray cluster. Experiments and plug-ins go out as bytes, and results return as files."""

import tempfile
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import cloudpickle
import ray

from fedpoison.sweeps.execute.trunks import Trunk
from fedpoison.sweeps.execute.worker import work
from fedpoison.sweeps.plan.sweep import Cell
from fedpoison.sweeps.store.runs import Runtime, Store

_RETRIES = 5  # of a run whose worker or node died
_FAILED = b"failed: "


def dispatch(
    runs: Mapping[str, Cell], store: Store, runtime: Runtime, gpus: float, jobs: int | None
) -> Iterator[dict[str, str | None]]:
    """Yields each run's failure, or None, as it ends."""
    # Without max_calls = 0, Ray would end a worker after each task that has a GPU.
    resources = {"num_cpus": runtime.threads, "num_gpus": gpus}
    task: Any = ray.remote(**resources, max_retries=_RETRIES, max_calls=0)(_work)  # type: ignore[call-overload]
    # Each run carries its data, so only a few wait at a time.
    window = jobs or 2 * int(ray.cluster_resources()["CPU"])
    waiting = iter(runs.items())
    running: dict[Any, str] = {}
    while True:
        for key, cell in islice(waiting, window - len(running)):
            parcel = cloudpickle.dumps((key, cell, runtime, store.packed([key])))
            running[task.remote(parcel, version("fedpoison"))] = key
        if not running:
            return
        (done,), _ = ray.wait(list(running))
        key = running.pop(done)
        try:
            answer = ray.get(done)
        except ray.exceptions.RayError as error:
            answer = _FAILED + f"on the cluster: {str(error).strip().splitlines()[-1]}".encode()
        if answer.startswith(_FAILED):
            yield {key: answer.removeprefix(_FAILED).decode()}
        else:
            store.unpack(answer, _written(key, runs[key]))
            yield {key: None}


def _work(parcel: bytes, release: str) -> bytes:
    if version("fedpoison") != release:
        return _FAILED + f"a worker has fedpoison {version('fedpoison')}, not {release}".encode()
    key, cell, runtime, begun = cloudpickle.loads(parcel)
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        store.create()
        store.unpack(begun, [key])
        failure = work({key: cell}, runtime, store)[key]
        return _FAILED + failure.encode() if failure else store.packed(_written(key, cell))


def _written(key: str, cell: Cell) -> list[str]:
    """The runs whose files its work leaves."""
    return list(cell.branches) if isinstance(cell, Trunk) else [key]
