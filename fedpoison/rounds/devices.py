"""Plays rounds so that a device is waited for once in each. Nothing else knows how."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fedpoison.population.plan import Plan
from fedpoison.rounds import graphs
from fedpoison.rounds.round import Rounds
from fedpoison.run_setup import Setup
from fedpoison.support.backends import backend
from fedpoison.support.records import Record, read
from fedpoison.training.reply import Reply


class DeviceRounds:
    """Asking a GPU whether all rows are finite would mean waiting for it. So the server steps as
    if they were. If the round's record shows otherwise, the step is undone and taken with care, as
    are all later ones.
    """

    def __init__(self, rounds: Rounds, replay: graphs.Replay | None) -> None:
        self._rounds, self._replay, self._optimistic = rounds, replay, True
        self._last: tuple[dict[str, Any], tuple[Plan, Reply, Reply | None]] | None = None

    @classmethod
    def of(cls, rounds: Rounds, setup: Setup, measured_every: int) -> "DeviceRounds | None":
        """None on the CPU, or where rows are read anyway."""
        device = rounds.server.parameters.device
        if backend(device).reads_freely or not rounds.link.stays_on_device:
            return None
        replayed = measured_every == 1 and graphs.suits(setup, device)
        return cls(rounds, graphs.Replay(device) if replayed else None)

    def play(self, round: int, measure: Callable[[], Record]) -> dict[str, float]:
        """The round's record and then `measure`'s, as plain numbers."""

        def whole() -> Record:
            step = self._step_at_once if self._optimistic else None
            return {**self._rounds.play(round, step), **measure()}

        record = self._replay(whole) if self._replay else read(whole())
        if not (self._optimistic and record.get("dropped")):
            return record
        assert self._last is not None
        before, replies = self._last
        self._rounds.server.restore(before)
        self._optimistic, self._last, self._replay = False, None, None
        kept = {key: record[key] for key in replies[2].diagnostics} if replies[2] else {}
        return read({**kept, **self._rounds.step(*replies), **measure()})

    def _step_at_once(self, plan: Plan, honest: Reply, poisons: Reply | None) -> Record:
        self._last = self._rounds.server.snapshot(), (plan, honest, poisons)
        dropped = sum((~reply.rows.finite()).sum() for reply in (honest, poisons) if reply)
        record = self._rounds.step(plan, _zeroed(honest), poisons and _zeroed(poisons))
        return {**record, "dropped": dropped}


def _zeroed(reply: Reply) -> Reply:
    return replace(reply, rows=reply.rows.zeroed())
