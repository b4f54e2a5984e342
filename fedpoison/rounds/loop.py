"""The training loop: one run, a round at a time, until it ends."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from fedpoison import metrics
from fedpoison.clients.hosts.levels import DataLevel
from fedpoison.data import Arrays, Samples
from fedpoison.gradients.linalg import peak
from fedpoison.models.recipe import Recipe, Shapes
from fedpoison.result import Result, Status
from fedpoison.rounds.delivery import is_undelivered
from fedpoison.rounds.devices import DeviceRounds
from fedpoison.rounds.federation import Federation
from fedpoison.rounds.recorders import Recorder
from fedpoison.rounds.round import Link
from fedpoison.settings.plugins import Portable
from fedpoison.support.records import RULE_SECONDS, Record, for_history, read

DIVERGED = 1e6  # times the untrained error

Watcher = Callable[[int, dict[str, float]], Any]


class Training:
    """Its clients are in this process, unless a `link` leads to them."""

    def __init__(self, federation: Federation, link: Link | None = None, *more: Recorder) -> None:
        setup = self._setup = federation.setup
        self._rounds, self._server = federation.rounds(link, *more), federation.server
        self._evaluate, self._learner = federation.evaluate, federation.learner
        first = self._untrained = read(self._evaluate(self._server.parameters))
        if setup.task.start != "untrained":
            self._untrained = read(self._evaluate(federation.parameters_at("untrained")))
        loss, self._tested = self._evaluate.loss, setup.tests_convergence
        self._limit = DIVERGED * max(self._untrained[loss], first[loss])
        self._tolerance, self._stop_norm = setup.monitoring.tolerance, setup.monitoring.stop_norm
        self._may_stop = setup.may_stop_early and self._tolerance + self._stop_norm > 0
        self._on_device = DeviceRounds.of(self._rounds, setup, self._evaluate.every)
        self.history = [first]

    def play(self, watch: Watcher | None = None) -> Status | None:
        """The run's status, if this round ends it."""
        round = len(self.history)
        due = self._evaluate.is_due(round)
        if self._on_device:
            record = self._on_device.play(round, partial(self._measure, due))
        else:
            record = read({**self._rounds.play(round), **self._measure(due)})

        overflowed = record.pop("overflowed", False)
        finite = math.isfinite(record.pop("peak")) and not overflowed
        finite = finite or not self._evaluate.needs_global_model
        record = for_history(record, self.history[0])
        settled = self._settled(record.get("aggregate_norm"))
        last = round == self._setup.method.rounds or (settled and self._may_stop)
        if (last or not finite) and not due:
            record |= read(self._measured())
        if watch and _is_true(watch(round, dict(record))):
            last = True
            record |= {} if self._evaluate.loss in record else read(self._measured())
        self.history.append(record)
        for recorder in self._rounds.recorders:
            recorder.follow(self.history)
        if not (finite and record.get(self._evaluate.loss, 0) <= self._limit):
            return "diverged"
        return ("converged" if settled else "unconverged") if last else None

    def _measure(self, due: bool) -> Record:
        return {**(self._measured() if due else {}), "peak": peak(self._server.parameters)}

    def _measured(self) -> Record:
        link = self._rounds.link
        states = partial(link.attacks_state, "attack"), lambda: link.state()["sources"]
        return self._evaluate(self._server.parameters, *states)

    def _settled(self, norm: float | None) -> bool:
        """Notes the aggregate's norm, if the server has stepped."""
        if norm is None:
            return False
        (norms := self._server.norms).append(norm)
        small = norm <= max(self._tolerance * norms[0], self._stop_norm) < math.inf
        return self._tested and small and not self._server.abstained

    @property
    def _named_recorders(self) -> dict[str, Recorder]:
        return {recorder.name: recorder for recorder in self._rounds.recorders if recorder.name}

    def checkpoint(self) -> dict[str, Any]:
        noted = {name: recorder.state() for name, recorder in self._named_recorders.items()}
        clients = self._rounds.link.state()
        return {"history": self.history, "server": self._server.state(), **clients, **noted}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        self.history[1:] = checkpoint["history"][1:]
        self._server.restore(checkpoint["server"])
        self._rounds.link.restore(checkpoint["sources"], checkpoint["attacks"])
        for name, recorder in self._named_recorders.items():
            recorder.restore(checkpoint[name])

    def result(self, status: Status) -> Result:
        history = pd.DataFrame(self.history, dtype=float).rename_axis("round")
        if RULE_SECONDS in history:  # last, as in a stored run
            history[RULE_SECONDS] = history.pop(RULE_SECONDS)
        final = {name: self._final(name) for name in self.history[0]}
        harmed = final[self._evaluate.loss] > self.history[0][self._evaluate.loss]
        if status != "diverged" and is_undelivered(history, self._rounds.population, harmed=harmed):
            status = "undelivered"
        tables: Any = {name: recorder.table() for name, recorder in self._named_recorders.items()}
        return Result(
            status=status,
            metrics=final | metrics.of_run(history, self._setup),
            untrained=self._untrained,
            parameters=self._server.parameters.cpu(),
            history=history,
            poisons=self._poisons() if self._setup.threat.keeps_poisons else None,
            sources=self._evaluate.by_source(),
            triggered=self._evaluate.triggered(),
            _recipe=self._recipe(),
            **tables,
        )

    def _poisons(self) -> Samples | None:
        threat, found = self._setup.threat, []
        for index, kept in sorted(self._rounds.link.attacks_state("data").items()):
            group, poisons = threat.groups[index], Samples(*(part.cpu() for part in kept))
            if (threat.has_closed_form or len(poisons) == 1) and not group.attack.data_only:
                poisons = DataLevel.as_held(poisons, len(group.places), threat.poison_data)
            found.append((poisons.inputs, poisons.labels))
        return Samples(*map(torch.cat, zip(*found, strict=True))) if found else None

    def _recipe(self) -> Recipe:
        task, normalization = self._setup.task, self._learner.normalization
        return Recipe(
            model=Portable(task.model),
            data=Portable(Shapes.of(task.data) if isinstance(task.data, Arrays) else task.data),
            seed=self._setup.seed,
            start=task.options.start,
            buffers=self._learner.tested_buffers(),
            shapes=task.shapes,
            own=self._evaluate.own_tensors(),
            normalization=normalization and normalization.to(torch.device("cpu"), task.dtype),
        )

    def _final(self, metric: str) -> float:
        """Only scheduled evaluations count. An attacked run has one more than its clean twin."""
        every, final = self._evaluate.every, self.history[-1]
        regular = [*self.history[every:-1:every], final]
        measured = [record[metric] for record in regular]
        last = measured[-self._setup.monitoring.average_last :]
        return sum(last) / len(last)


def _is_true(answer: Any) -> bool:
    """What `file.write` returns must not stop a run."""
    return isinstance(answer, bool | np.bool_) and bool(answer)
