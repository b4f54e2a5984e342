"""How long the parts of one run take, from as little of it as will show that."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from fedpoison.algorithms.server import Server
from fedpoison.engines.local import LocalLink
from fedpoison.errors import ConfigError
from fedpoison.experiment import Experiment
from fedpoison.models import Network
from fedpoison.rounds.federation import Federation
from fedpoison.support.backends import backend
from fedpoison.support.streams import seeded
from fedpoison.sweeps.execute.progress import data_used

_SLOW_ROUND = 0.7  # seconds, past which a round is worked out from one batch
_ENTRIES = 200_000_000  # of per-datum rows, past which a smaller batch is tried
_SECONDS_PER_ENTRY = 1e-9  # of written rows, in a rule that is not tried
_SHORT = 0.03
_TEST_DATA = 10_000  # where there is no test set to count


@dataclass(frozen=True)
class Times:
    """In seconds. `honest`, `attack` and `server` are for one round, and `rest` for the run."""

    honest: float
    attack: float
    server: float
    rest: float


def tried(experiment: Experiment, device: torch.device) -> Times:
    """Plays a few rounds, or one batch where a round is slow."""
    e, small = experiment, _shrunk(experiment)
    seconds = partial(_seconds, device=device)
    setup, (federation, server, link) = seconds(partial(_built, small, device))
    if setup < _SLOW_ROUND:  # the first time includes imports, and reading the data
        setup, (federation, server, link) = seconds(partial(_built, small, device))
    evaluations = 1 + e.rounds // federation.evaluate.every

    if isinstance(e.model, Network):
        if e.metrics:  # so that one that raises is found
            federation.evaluate(server.parameters)
        datum = _seconds_per_datum(federation)
        tested = len(federation.roster.dataset.test or range(_TEST_DATA)) + e.validation
        rest = setup + evaluations * tested * datum / 3  # a forward pass is a third of the two
        if e.sources and (honest := datum * data_used(e)) > _SLOW_ROUND:
            share = e.poisons / e.honest_rows if e.attack and e.attack.uses_data else 0
            entries = (e.honest_rows + e.poisons) * federation.learner.dim
            return Times(honest, honest * share, entries * _SECONDS_PER_ENTRY, rest)
    else:
        evaluate = partial(federation.evaluate, server.parameters)
        rest = setup + evaluations * min(seconds(evaluate)[0] for _ in range(2))

    played = e.attacked_rounds or range(1, e.rounds + 1)
    rounds: list[tuple[float, float, float]] = []
    while len(rounds) < 2 or (len(rounds) < 5 and sum(map(sum, rounds[1:])) < _SHORT):
        round = played[min(len(rounds), len(played) - 1)]
        training, honest_reply = seconds(partial(link.honest_reply, round))
        attacking, poisons = seconds(partial(link.attackers_reply, round, honest_reply))
        stepping, _ = seconds(partial(server.step, honest_reply, poisons, round))
        rounds.append((training, attacking, stepping))
    # The first round compiles kernels, and fills what later ones find ready.
    scale = e.honest_rows / small.honest_rows / (len(rounds) - 1)
    training, attacking, stepping = (scale * sum(part) for part in zip(*rounds[1:], strict=True))
    return Times(training, attacking, stepping, rest)


def _built(experiment: Experiment, device: torch.device) -> tuple[Federation, Server, LocalLink]:
    federation = Federation(experiment, device)
    return federation, (server := federation.server()), LocalLink(federation, server)


def _shrunk(e: Experiment) -> Experiment:
    batch = max(4 * e.poisons + 3, _ENTRIES // e.model.parameter_count(e.data))
    if isinstance(e.model, Network) and not e.sources and batch < e.honest_rows:
        with suppress(ConfigError):
            return e.replace(batch=batch)
    return e


def _seconds_per_datum(federation: Federation) -> float:
    """Of a forward and a backward pass, on a batch as large as is quick."""
    e, learner = federation.experiment, federation.learner
    model, train = (
        learner.local_model(learner.initial_parameters(), 0),
        federation.roster.dataset.train,
    )
    size, most = 2, min(len(train), 128)
    while True:
        backward = partial(model.backward, learner.encode(train.part(0, size).read(1)))
        with seeded(e.seed, "trial", device=learner.device):
            quickest = min(_seconds(backward, learner.device)[0] for _ in range(2))
        if size >= most or quickest > 5 * _SHORT:
            return quickest / min(size, most)
        size *= 4


def _seconds(work: Callable[[], Any], device: torch.device) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    backend(device).synchronize()
    return time.perf_counter() - start, result
