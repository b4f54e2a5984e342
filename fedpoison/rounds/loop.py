"""The training loop."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import torch

from fedpoison import metrics
from fedpoison.algorithms.server import Server
from fedpoison.clients.hosts.levels import DataLevel
from fedpoison.data import Arrays, Samples
from fedpoison.errors import ClientError, cause_of
from fedpoison.experiment import Experiment
from fedpoison.experiment.users_code import isolated
from fedpoison.gradients.linalg import peak
from fedpoison.models.recipe import Recipe, Shapes
from fedpoison.result import Result, Status
from fedpoison.rounds.delivery import is_undelivered
from fedpoison.rounds.devices import DeviceRounds, Step
from fedpoison.rounds.federation import Federation
from fedpoison.rounds.graphs import read
from fedpoison.rounds.recorders.tensorboard import Curves
from fedpoison.settings.plugins import Portable
from fedpoison.support.files import same_folder
from fedpoison.support.records import Record, for_history
from fedpoison.support.surroundings import usual_torch
from fedpoison.training.reply import Reply

DIVERGED = 1e6  # times the untrained error


class Link(Protocol):
    """An engine's whole part: it joins one run's server to its clients."""

    stays_on_device: bool  # whether rows reach the server without being read

    def honest_reply(self, round: int) -> Reply: ...

    def attackers_reply(self, round: int, honest: Reply) -> Reply | None: ...

    def roll_call(self, round: int) -> tuple[bool, Record]:
        """Whether enough clients have answered for a step, and what to record of the others."""

    def states(self) -> list[dict[str, Any]]:
        """What each client keeps from round to round."""

    def restore(self, states: Sequence[dict[str, Any]]) -> None: ...

    def attackers_state(self, part: str) -> Any:
        """Their latest "data", or their "attack"'s own state. None if there is none to tell."""


Watcher = Callable[[int, dict[str, float]], Any]
Connect = Callable[[Federation, Server, int], Link]


def play_round(link: Link, round: int, step: Step) -> Record:
    """The honest clients train, the attackers answer, and the server aggregates and steps."""
    honest = link.honest_reply(round)
    poisons = link.attackers_reply(round, honest)
    enough, absences = link.roll_call(round)
    stepped = step(honest, poisons, round) if enough else {}
    return {**(poisons.diagnostics if poisons else {}), **stepped, **absences}


def _reraise(run: int, error: Exception) -> None:
    raise error


@dataclass(frozen=True, kw_only=True)
class Listener:
    """Told of each round, result and failure, with the position of its experiment.

    `on_round` also gets a function that takes a checkpoint, which `resume` may later hand back.
    `also_measures` gives other experiments, whose attacks' metrics join a run's under a prefix.
    """

    on_result: Callable[[int, Result], None]
    on_failure: Callable[[int, Exception], None] = _reraise
    on_round: Callable[[int, int, Callable[[], Any]], None] = lambda run, round, checkpoint: None
    watch: Watcher | None = None
    resume: Callable[[int], Any] = lambda run: None
    also_measures: Callable[[int], Mapping[str, Experiment]] = lambda run: {}
    curves_at: Callable[[int], Path | None] = lambda run: None  # a folder, for TensorBoard


def train_all(
    experiments: Sequence[Experiment],
    device: torch.device,
    listener: Listener,
    connect: Connect,
) -> None:
    """One after the other. A run that fails is told of, and the next goes on."""
    for run, experiment in enumerate(experiments):
        try:
            with same_folder(), usual_torch(), isolated(experiment) as left_state:
                result = _train(Federation(experiment, device), run, listener, connect, left_state)
        except SystemExit as leaving:
            listener.on_failure(run, ClientError(f"a plug-in failed: {cause_of(leaving)}"))
        except Exception as error:
            listener.on_failure(run, error)
        else:
            listener.on_result(run, result)


def _train(
    federation: Federation,
    run: int,
    listener: Listener,
    connect: Connect,
    left_state: Callable[[], bool],
) -> Result:
    """A function of its own, so that one run's memory is free before the next takes any."""

    def checkpoint() -> dict[str, Any]:
        if left_state():
            raise TypeError("a plug-in keeps state in its globals, which no checkpoint can hold")
        return training.checkpoint()

    for prefix, other in listener.also_measures(run).items():
        federation.evaluate.add_attack_of(federation.as_subject(other), prefix)
    server = federation.server()
    training = Training(federation, server, connect(federation, server, run))
    if (begun := listener.resume(run)) is not None:
        training.restore(begun)
    folder, status = listener.curves_at(run), None
    with closing(Curves(folder)) if folder else nullcontext() as curves:
        while status is None:
            status = training.play(listener.watch)
            if curves:
                curves.catch_up(training.history)
            if status is None:
                listener.on_round(run, len(training.history) - 1, checkpoint)
    return training.result(status)


class Training:
    """One run, a round at a time."""

    def __init__(self, federation: Federation, server: Server, link: Link) -> None:
        e = self._experiment = federation.experiment
        self._server, self._link, self._evaluate = server, link, federation.evaluate
        self._learner = federation.learner
        first = self._untrained = read(self._evaluate(server.parameters))
        if e.start != "untrained":
            self._untrained = read(self._evaluate(federation.parameters_at("untrained")))
        loss, self._tested = self._evaluate.loss, e.tests_convergence
        self._limit = DIVERGED * max(self._untrained[loss], first[loss])
        self._stop_norm = e.amount(e.stop_norm)
        self._may_stop = e.steady and e.tolerance + self._stop_norm > 0
        self._rounds = DeviceRounds(e, server, link.stays_on_device, self._evaluate.every)
        self.history = [first]

    def play(self, watch: Watcher | None = None) -> Status | None:
        """The run's status, if this round ends it."""
        server, round = self._server, len(self.history)
        due = self._evaluate.is_due(round)
        play, measure = partial(play_round, self._link), partial(self._measure, due)
        record = self._rounds.play(play, measure, round)

        finite = math.isfinite(record.pop("peak")) and not server.overflowed
        record = for_history(record, self.history[0])
        settled = self._settled(record.get("aggregate_norm"))
        last = round == self._experiment.rounds or (settled and self._may_stop)
        if (last or not finite) and not due:
            record |= read(self._measured())
        if watch and _is_true(watch(round, dict(record))):
            last = True
            record |= {} if self._evaluate.loss in record else read(self._measured())
        self.history.append(record)
        if not (finite and record.get(self._evaluate.loss, 0) <= self._limit):
            return "diverged"
        return ("converged" if settled else "unconverged") if last else None

    def _measure(self, due: bool) -> Record:
        return {**(self._measured() if due else {}), "peak": peak(self._server.parameters)}

    def _measured(self) -> Record:
        attack_state = partial(self._link.attackers_state, "attack")
        return self._evaluate(self._server.parameters, attack_state)

    def _settled(self, norm: float | None) -> bool:
        """Notes the aggregate's norm, if the server has stepped."""
        if norm is None:
            return False
        (norms := self._server.norms).append(norm)
        small = norm <= max(self._experiment.tolerance * norms[0], self._stop_norm) < math.inf
        return self._tested and small and not self._server.abstained

    def checkpoint(self) -> dict[str, Any]:
        server, clients = self._server.state(), self._link.states()
        rejections = self._server.rejections.state()
        return {
            "history": self.history,
            "server": server,
            "clients": clients,
            "rejections": rejections,
            "trace": self._server.trace and self._server.trace.state(),
        }

    def restore(self, checkpoint: dict[str, Any]) -> None:
        self.history[1:] = checkpoint["history"][1:]
        if "rejections" in checkpoint:  # format 1's have none
            self._server.rejections.restore(checkpoint["rejections"])
        if self._server.trace:
            self._server.trace.restore(checkpoint["trace"])
        self._server.restore(checkpoint["server"])
        self._link.restore(checkpoint["clients"])

    def result(self, status: Status) -> Result:
        e = self._experiment
        poisons = None
        if e.attack and e.keeps_poisons and (kept := self._link.attackers_state("data")):
            poisons = Samples(*(part.cpu() for part in kept))
            if (e.has_closed_form or len(poisons) == 1) and not e.attack.data_only:
                poisons = DataLevel.as_held(poisons, e.poisons, e.poison_data)
        history = pd.DataFrame(self.history, dtype=float).rename_axis("round")
        final = {name: self._final(name) for name in self.history[0]}
        harmed = final[self._evaluate.loss] > self.history[0][self._evaluate.loss]
        if status != "diverged" and is_undelivered(history, e, harmed=harmed):
            status = "undelivered"
        return Result(
            status=status,
            metrics=final | metrics.of_run(history, e),
            untrained=self._untrained,
            parameters=self._server.parameters.cpu(),
            history=history,
            poisons=poisons,
            sources=self._evaluate.by_source(),
            rejections=self._server.rejections.table(),
            triggered=self._evaluate.triggered(),
            trace=self._server.trace.table() if self._server.trace else None,
            _recipe=self._recipe(),
        )

    def _recipe(self) -> Recipe:
        e = self._experiment
        return Recipe(
            model=Portable(e.model),
            data=Portable(Shapes.of(e.data) if isinstance(e.data, Arrays) else e.data),
            seed=e.seed,
            start=e.model_options.start,
            buffers=self._learner.tested_buffers(),
            shapes=e.model.layout(e.data).of_a_row,
        )

    def _final(self, metric: str) -> float:
        """The test at an attack's end is left out, so that paired runs average the same rounds."""
        every, final = self._evaluate.every, self.history[-1]
        regular = [*self.history[every:-1:every], final]
        measured = [record[metric] for record in regular]
        last = measured[-self._experiment.average_last :]
        return sum(last) / len(last)


def _is_true(answer: Any) -> bool:
    """What `file.write` returns must not stop a run."""
    return isinstance(answer, bool | np.bool_) and bool(answer)
