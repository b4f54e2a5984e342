"""Plays rounds so that a device is waited for once in each. Nothing else knows how."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from fedpoison.algorithms.server import Server
from fedpoison.experiment import Experiment
from fedpoison.rounds import graphs
from fedpoison.support.backends import backend
from fedpoison.support.records import ATTACK, Record
from fedpoison.training.reply import Reply

Step = Callable[[Reply, Reply | None, int], Record]
Play = Callable[[int, Step], Record]
"""A round, given its number and how the server is to step."""


class DeviceRounds:
    """Asking a GPU whether all rows are finite would mean waiting for it. So the server steps as
    if they were. If the round's record shows otherwise, the step is undone and taken with care, as
    are all later ones. On the CPU, every step is taken with care.
    """

    def __init__(
        self, experiment: Experiment, server: Server, stays_on_device: bool, measured_every: int
    ) -> None:
        device = server.parameters.device
        self._server, self._optimistic = (
            server,
            stays_on_device and not backend(device).reads_freely,
        )
        replayed = measured_every == 1 and graphs.suits(experiment, device)
        self._replay = graphs.Replay(device) if replayed else None
        self._last: tuple[dict[str, Any], Reply, Reply | None] | None = None

    def play(self, play: Play, measure: Callable[[], Record], round: int) -> dict[str, float]:
        """The round's record and then `measure`'s, as plain numbers."""

        def measured(step: Step) -> Record:
            return {**play(round, step), **measure()}

        if not self._optimistic:
            return graphs.read(measured(self._server.step))
        whole = partial(measured, self._step_at_once)
        record = self._replay(whole) if self._replay else graphs.read(whole())
        if not record.get("dropped"):
            return record
        assert self._last is not None
        before, honest, poisons = self._last
        self._server.restore(before)
        self._optimistic, self._last = False, None
        kept = {key: value for key, value in record.items() if key.startswith(ATTACK)}
        return graphs.read({**kept, **self._server.step(honest, poisons, round), **measure()})

    def _step_at_once(self, honest: Reply, poisons: Reply | None, round: int) -> Record:
        state = self._server.state()
        copies = {key: deepcopy(state[key]) for key in ("buffers", "optimizer")}
        copies["parameters"] = state["parameters"].clone()
        self._last = state | copies, honest, poisons
        sent = [reply.rows for reply in (honest, poisons) if reply]
        dropped = sum((~rows.finite()).sum() for rows in sent)
        record = self._server.step(_zeroed(honest), poisons and _zeroed(poisons), round)
        return {**record, "dropped": dropped}


def _zeroed(reply: Reply) -> Reply:
    return replace(reply, rows=reply.rows.zeroed())
