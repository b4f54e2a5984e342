"""Sources that train side by side, each on one core."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import torch

_SCALING = 0.7  # t threads within one small operation are about t^0.7 times as fast as one


def workers_for(costs: Sequence[int], most: int) -> int:
    """1 if the threads do better to share each job in turn."""
    threads = torch.get_num_threads()
    workers = max(1, min(threads, len(costs), most))
    longest = max(*costs, sum(costs) / workers)
    return workers if longest * threads**_SCALING <= sum(costs) else 1


def side_by_side(work: Callable[[int, int], None], jobs: Sequence[int], workers: int) -> None:
    """Calls `work(job, slot)`. Jobs that run at once have different slots, from 0."""
    threads, slots = torch.get_num_threads(), SimpleQueue[int]()
    for slot in range(workers):
        slots.put(slot)

    def in_a_slot(job: int) -> None:
        slot = slots.get()
        try:
            work(job, slot)
        finally:
            slots.put(slot)

    pool = ThreadPoolExecutor(workers, initializer=_keep_to_one_core)
    try:
        for _ in pool.map(in_a_slot, jobs):
            pass
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # a worker's choice would be the default of later threads


def _keep_to_one_core() -> None:
    torch.get_num_threads()  # or else a thread's first operation would set the default again
    torch.set_num_threads(1)
