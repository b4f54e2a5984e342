"""A race between fedpoison and its peers, on one piece of work."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from fedpoison.gradients import kernels

Action = Callable[[], Any]

_TURNS, _SECONDS_A_TURN = 5, 0.25
_SLOW_MS = 2000
_LARGE = 250_000


@dataclass
class Share:
    """What one kernel takes of one piece of work."""

    calls: float = 0.0
    ms: float = 0.0


@dataclass(frozen=True)
class Line:
    """Times are in ms. The floor is the least that the work could take."""

    work: str
    floor_name: str
    floor: float
    ours: float
    peers: Mapping[str, float]
    gap: float
    profile: Mapping[str, Share]


def milliseconds(action: Action, seconds: float = _SECONDS_A_TURN) -> float:
    """The median of as many calls as fit, and at least one."""
    times: list[float] = []
    while sum(times) <= seconds:
        start = time.perf_counter()
        action()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def profile(action: Action, repeats: int = 40) -> dict[str, Share]:
    """Means, by CPU kernel. `all` is the whole action. Calls on a few rows are not counted."""
    shares: dict[str, Share] = defaultdict(Share)
    call = kernels.call

    def timed(name: str, work: Action, counts: bool = True) -> Any:
        start = time.perf_counter()
        result = work()
        shares[name].ms += 1000 * (time.perf_counter() - start) / repeats
        shares[name].calls += counts / repeats
        return result

    def timed_call(kernel: Any, *arguments: Any) -> Any:
        name = f"{kernel.__module__.rpartition('.')[2]}.{kernel.__name__}"
        large = max(getattr(a, "size", 0) for a in arguments) >= _LARGE
        return timed(name, partial(call, kernel, *arguments), large)

    with patch.object(kernels, "call", timed_call):
        for _ in range(repeats):
            timed("all", action)
    return dict(shares)


def race(
    work: str,
    least: Action,
    ours: Action,
    peers: Mapping[str, Action],
    tolerance: float = 1e-5,
    floor: str = "one read",
) -> Line:
    """Each action gives its result. Ours goes first, and the peers must agree with it."""
    ours()
    expected, times, gap = torch.as_tensor(ours()).cpu().double(), {}, 0.0
    for name, peer in peers.items():
        start = time.perf_counter()
        found = torch.as_tensor(peer()).cpu().double()
        times[name] = 1000 * (time.perf_counter() - start)
        gap = max(gap, float((found - expected).norm() / expected.norm()))
        if not gap <= tolerance:
            raise AssertionError(f"{work}: {name} differs by {gap:.1e}")
    # A peer that is far behind is timed once. The rest take turns, so that noise hits all alike.
    close = [name for name in peers if times[name] < 1.5 * min(times.values()) + 50]
    actions = [least, ours, *(peers[name] for name in close)]
    count = _TURNS if min(times.values(), default=0) < _SLOW_MS else 3
    turns = [[milliseconds(action) for action in actions] for _ in range(count)]
    floor_ms, our_ms, *theirs = map(statistics.median, zip(*turns, strict=True))
    times |= dict(zip(close, theirs, strict=True))
    return Line(
        work,
        floor,
        floor_ms,
        our_ms,
        times,
        gap,
        profile(ours, max(1, min(40, int(2000 / our_ms)))),
    )
