"""How long some runs will take, from a few timed rounds of a sample of them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fedpoison.engines.federation import Federation
from fedpoison.engines.local import LocalLink
from fedpoison.engines.loop import play_round
from fedpoison.errors import ClientError, cause_of
from fedpoison.experiment import Experiment
from fedpoison.sweeps.progress import round_cost

_SECONDS = 4.0
_TOO_COSTLY = 1e11  # a round that would take seconds is not tried
_SECONDS_PER_COST = 1e-10


@dataclass(frozen=True)
class Estimate:
    seconds: float  # of training, if the runs are done in turn and none stops early
    tried: int
    failures: list[str]


def estimate(experiments: Sequence[Experiment], device: torch.device, threads: int) -> Estimate:
    first = [e for e in experiments if e.seed == experiments[0].seed]
    order = np.random.default_rng(0).permutation(len(first))
    cheap = [first[i] for i in order if round_cost(first[i]) < _TOO_COSTLY]
    timed, failures, deadline = [], [], None
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    for experiment in cheap:
        try:
            timed.append((_round_seconds(experiment, device), round_cost(experiment)))
        except (ClientError, SystemExit) as error:
            failures.append(cause_of(error))
        deadline = deadline or time.monotonic() + _SECONDS  # the first run loads the kernels
        if time.monotonic() > deadline:
            break
    torch.set_num_threads(before)
    seconds, cost = np.sum(timed, axis=0) if timed else (_SECONDS_PER_COST, 1)
    total = sum(round_cost(e) * e.rounds for e in experiments) * seconds / cost
    return Estimate(total, len(timed) + len(failures), failures)


def _round_seconds(experiment: Experiment, device: torch.device) -> float:
    federation = Federation(experiment, device)
    link = LocalLink(federation, server := federation.server())
    play_round(link, 1, server.step)
    start = time.perf_counter()
    play_round(link, 2, server.step)
    return time.perf_counter() - start
