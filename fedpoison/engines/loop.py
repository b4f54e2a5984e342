"""The training loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import pandas as pd
import torch

from fedpoison.data import Samples
from fedpoison.engines import replay
from fedpoison.engines.federation import Federation
from fedpoison.engines.replay import read
from fedpoison.errors import ClientError, cause_of
from fedpoison.experiment import Experiment
from fedpoison.gradients.linalg import peak
from fedpoison.result import Result, Status
from fedpoison.strategies.server import Server
from fedpoison.support.records import ATTACK, Record, for_history

DIVERGED = 1e6  # times the untrained error


class Link(Protocol):
    """An engine's whole part: it joins one run's server to its clients."""

    def play(self, round: int) -> Record:
        """Collect a round's gradients, have the server step, and return the round's record."""

    def states(self) -> list[dict[str, Any]]:
        """What each client keeps from round to round."""

    def restore(self, states: Sequence[dict[str, Any]]) -> None: ...

    def poison_data(self) -> Any:
        """The inputs and labels of the attackers' latest data, or None."""


Connect = Callable[[Federation, Server, int], Link]


def _reraise(run: int, error: Exception) -> None:
    raise error


@dataclass(frozen=True, kw_only=True)
class Listener:
    """Told of each round, result and failure, with the position of its experiment.

    `on_round` also gets a function that takes a checkpoint, which `resume` may later hand back.
    """

    on_result: Callable[[int, Result], None]
    on_failure: Callable[[int, Exception], None] = _reraise
    on_round: Callable[[int, int, Callable[[], Any]], None] = lambda run, round, checkpoint: None
    resume: Callable[[int], Any] = lambda run: None


def train_all(
    experiments: Sequence[Experiment],
    device: torch.device,
    listener: Listener,
    connect: Connect,
) -> None:
    for run, experiment in enumerate(experiments):
        try:
            result = _train(Federation(experiment, device), run, listener, connect)
        except SystemExit as leaving:
            listener.on_failure(run, ClientError(f"a plug-in failed: {cause_of(leaving)}"))
        except Exception as error:
            listener.on_failure(run, error)
        else:
            listener.on_result(run, result)


def _train(federation: Federation, run: int, listener: Listener, connect: Connect) -> Result:
    """A function of its own, so that one run's memory is free before the next takes any."""
    server = federation.server()
    training = Training(federation, server, connect(federation, server, run))
    if (checkpoint := listener.resume(run)) is not None:
        training.restore(checkpoint)
    while (status := training.play()) is None:
        listener.on_round(run, len(training.history) - 1, training.checkpoint)
    return training.result(status)


class Training:
    """One run, a round at a time."""

    def __init__(self, federation: Federation, server: Server, link: Link) -> None:
        e = self._experiment = federation.experiment
        self._server, self._link, self._evaluate = server, link, federation.evaluate
        self._every, self._full_batch = self._evaluate.every, e.full_batch
        first = self._untrained = read(self._evaluate(server.parameters))
        if e.start != "untrained":
            self._untrained = read(self._evaluate(federation.parameters_at("untrained")))
        self._error = next(name for name in ("error", "excess_risk", "loss") if name in first)
        self._stop_norm = e.amount(e.stop_norm)
        self._limit = DIVERGED * max(self._untrained[self._error], first[self._error])
        self.history = [first]
        self._may_stop = e.steady and e.tolerance + self._stop_norm > 0
        replayed = replay.suits(e, federation.device) and self._every == 1
        self._replay = replay.Replay(federation.device) if replayed else None

    def play(self) -> Status | None:
        """The run's status, if this round ends it."""
        e, server, round = self._experiment, self._server, len(self.history)
        due = round % self._every == 0
        if self._replay and server.hopeful:
            record = self._replay(partial(self._played, round))
        else:
            record = read(self._played(round))
        if server.hopeful and record["dropped"]:
            theirs = {key: value for key, value in record.items() if key.startswith(ATTACK)}
            record = read(self._measured({**theirs, **server.redo(round)}, round))
        finite = math.isfinite(record.pop("peak")) and not server.overflowed
        record = for_history(record, self.history[0])
        norm = record.get("aggregate_norm")
        if norm is not None:
            server.norms.append(norm)
        settled = False
        if self._full_batch and norm is not None:
            small = norm <= max(e.tolerance * server.norms[0], self._stop_norm)
            settled = small and math.isfinite(server.norms[0]) and not server.abstained
        last = round == e.rounds or (settled and self._may_stop)
        if (last or not finite) and not due:
            record |= read(self._evaluate(server.parameters))
        self.history.append(record)
        if not (finite and record.get(self._error, 0) <= self._limit):
            return "diverged"
        return ("converged" if settled else "unconverged") if last else None

    def _played(self, round: int) -> Record:
        return self._measured(self._link.play(round), round)

    def _measured(self, played: Record, round: int) -> Record:
        parameters = self._server.parameters
        metrics = self._evaluate(parameters) if round % self._every == 0 else {}
        return {**played, **metrics, "peak": peak(parameters)}

    def checkpoint(self) -> dict[str, Any]:
        server, clients = self._server.state(), self._link.states()
        return {"history": self.history, "server": server, "clients": clients}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        self.history = checkpoint["history"]
        self._server.restore(checkpoint["server"])
        self._link.restore(checkpoint["clients"])

    def result(self, status: Status) -> Result:
        e = self._experiment
        kept = self._link.poison_data() if e.level == "data" else None
        return Result(
            status=status,
            metrics={name: self._final(name) for name in self.history[0]},
            untrained=self._untrained,
            parameters=self._server.parameters.cpu(),
            history=pd.DataFrame(self.history, dtype=float).rename_axis("round"),
            poisons=_as_held(Samples(*(part.cpu() for part in kept)), e) if kept else None,
        )

    def _final(self, metric: str) -> float:
        measured = [record[metric] for record in self.history[1:] if metric in record]
        last = measured[-self._experiment.average_last :]
        return sum(last) / len(last)


def _as_held(samples: Samples, experiment: Experiment) -> Samples:
    """Inverted data are kept once, however many attackers hold how many copies."""
    assert experiment.attack is not None
    if experiment.attack.data_only:
        return samples
    copies = (experiment.poisons if len(samples) == 1 else 1) * (experiment.poison_data.size or 1)
    return samples.take(torch.arange(len(samples)).repeat_interleave(copies))
