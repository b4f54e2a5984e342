"""How long the parts of one run take, from as little of it as will show that."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from fedpoison.errors import ConfigError
from fedpoison.experiment import Experiment
from fedpoison.models import Network
from fedpoison.rounds.federation import Federation
from fedpoison.rounds.round import Link, Rounds
from fedpoison.support.backends import backend
from fedpoison.support.streams import seeded
from fedpoison.sweeps.execute.progress import data_used
from fedpoison.training.reply import Reply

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
    setup, (federation, rounds) = seconds(partial(_built, small, device))
    if setup < _SLOW_ROUND:  # the first time includes imports, and reading the data
        setup, (federation, rounds) = seconds(partial(_built, small, device))
    evaluations = 1 + e.rounds // federation.evaluate.every

    if isinstance(e.model, Network):
        if e.metrics:  # so that one that raises is found
            federation.evaluate(rounds.server.parameters)
        datum = _seconds_per_datum(federation)
        tested = len(federation.roster.dataset.test or range(_TEST_DATA)) + e.validation
        rest = setup + evaluations * tested * datum / 3  # a forward pass is a third of the two
        if e.sources and (honest := datum * data_used(e)) > _SLOW_ROUND:
            share = e.poisons / e.honest_rows if e.threat.trains else 0
            entries = (e.honest_rows + e.poisons) * federation.learner.dim
            return Times(honest, honest * share, entries * _SECONDS_PER_ENTRY, rest)
    else:
        evaluate = partial(federation.evaluate, rounds.server.parameters)
        rest = setup + evaluations * min(seconds(evaluate)[0] for _ in range(2))

    played, link = e.population.attack_rounds or range(1, e.rounds + 1), _Timed(rounds.link, device)
    rounds = replace(rounds, link=link)  # type: ignore[arg-type]
    times: list[tuple[float, float, float]] = []
    while len(times) < 2 or (len(times) < 5 and sum(map(sum, times[1:])) < _SHORT):
        whole, _ = seconds(partial(rounds.play, played[min(len(times), len(played) - 1)]))
        times.append((link.training, link.attacking, whole - link.training - link.attacking))
    # The first round compiles kernels, and fills what later ones find ready.
    scale = e.honest_rows / small.honest_rows / (len(times) - 1)
    training, attacking, stepping = (scale * sum(part) for part in zip(*times[1:], strict=True))
    return Times(training, attacking, stepping, rest)


class _Timed:
    """A link that notes how long its clients took in the latest round."""

    def __init__(self, link: Link, device: torch.device) -> None:
        self._link, self._device, self.turnout = link, device, link.turnout

    def train(self, *given: Any) -> Reply:
        self.training, reply = _seconds(partial(self._link.train, *given), self._device)
        return reply

    def attack(self, *given: Any) -> Reply | None:
        self.attacking, reply = _seconds(partial(self._link.attack, *given), self._device)
        return reply


def _built(experiment: Experiment, device: torch.device) -> tuple[Federation, Rounds]:
    federation = Federation(experiment.setup, device)
    return federation, federation.rounds()


def _shrunk(e: Experiment) -> Experiment:
    batch = max(4 * e.poisons + 3, _ENTRIES // e.model.parameter_count(e.data))
    if isinstance(e.model, Network) and not e.sources and batch < e.honest_rows:
        with suppress(ConfigError):
            return e.replace(batch=batch)
    return e


def _seconds_per_datum(federation: Federation) -> float:
    """Of a forward and a backward pass, on a batch as large as is quick."""
    seed, learner = federation.setup.seed, federation.learner
    model, train = (
        learner.local_model(learner.initial_parameters(), 0),
        federation.roster.dataset.train,
    )
    size, most = 2, min(len(train), 128)
    while True:
        backward = partial(model.backward, learner.encode(train.part(0, size).read(1)))
        with seeded(seed, "trial", device=learner.device):
            quickest = min(_seconds(backward, learner.device)[0] for _ in range(2))
        if size >= most or quickest > 5 * _SHORT:
            return quickest / min(size, most)
        size *= 4


def _seconds(work: Callable[[], Any], device: torch.device) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    backend(device).synchronize()
    return time.perf_counter() - start, result
