"""What honest sources do in a round, and the client that hosts a cohort of them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.algorithms.base import Algorithm
from fedpoison.algorithms.parts import Part
from fedpoison.algorithms.sources import Sources, described
from fedpoison.data.local_data import LocalData
from fedpoison.errors import ClientError, unknown
from fedpoison.gradients import Dense, Gradients
from fedpoison.population.plan import Plan, Senders, within
from fedpoison.settings.plugins import blamed, is_built_in
from fedpoison.settings.plugins.holdings import Seeded
from fedpoison.training.memory import Memory
from fedpoison.training.personal import PersonalModels
from fedpoison.training.reply import LOSS, UPDATE, Broadcast, Reply
from fedpoison.training.send import Sender
from fedpoison.training.trainer import HONEST, Job, Tampering, Trainer


@dataclass(frozen=True, kw_only=True)
class SourceHalf:
    """The sources' half of an algorithm, with the run's settings."""

    algorithm: Algorithm
    trainer: Trainer
    sender: Sender | None  # None if it would do nothing
    reports_loss: bool
    personal: PersonalModels | None
    seed: int
    seeded: Seeded  # the generators that a user's algorithm may draw from

    def sources(
        self,
        hosted: Senders,
        data: LocalData,
        present: np.ndarray | None,
        memory: Memory,
        broadcast: Broadcast,
        tampering: Tampering = HONEST,
    ) -> Sources:
        """Those of the `hosted` that are present."""
        job = Job(broadcast.parameters, broadcast.round, data, present, tampering)
        return Sources(
            hosted.at(present), broadcast, job, self.trainer, memory, self.seed, self.personal
        )

    def reply(self, sources: Sources) -> Reply:
        """What they send."""
        if not len(sources):
            parameters = sources.parameters
            return Reply(sources._senders, Dense(parameters.new_empty(0, len(parameters))))
        reply = self.trained(sources)
        sources._keep(sources._kept)
        if self.sender:
            reply = self.sender.sent(reply, sources._memory, sources.round, "momentum")
        if self.algorithm.parts:
            with self._guarded(sources):
                self.algorithm.sent(
                    sources, {name: reply.parts[name] for name in self.algorithm.parts}
                )
        return reply

    def trained(self, sources: Sources) -> Reply:
        """What the algorithm gives, before momentum and `send`."""
        sources._batches = [] if self.reports_loss else None
        if is_built_in(type(self.algorithm)):
            parts: dict[str, Any] = dict(self.algorithm.train(sources))
        else:
            with self._guarded(sources):
                parts = _checked(self.algorithm.train(sources), self.algorithm.parts, sources)
                if missing := {UPDATE, *self.algorithm.parts} - parts.keys():
                    raise ClientError(f"`train` returned no {min(missing)!r}")
        if self.reports_loss:
            parts[LOSS] = sources._losses()
        rows = parts.pop(UPDATE)
        rows = rows if isinstance(rows, Gradients) else Dense(rows)
        return Reply(sources._senders, rows, sources._trained | parts)

    def personalise(self, sources: Sources) -> None:
        """Trains their own models, if the algorithm gives them any."""
        if self.algorithm.personalises and len(sources):
            with self._guarded(sources):
                sources._personalised(self.algorithm.personalise)

    def derived(self, sources: Sources, rows: Gradients) -> dict[str, Tensor]:
        """The parts that follow from these rows."""
        with self._guarded(sources):
            given = self.algorithm.derive(sources, rows.dense())
            return _checked(given, self.algorithm.parts, sources)

    @contextmanager
    def _guarded(self, sources: Sources) -> Iterator[None]:
        """A user's algorithm gets seeded generators, and the blame for a failure."""
        first = int(sources._senders.numbers[0])
        with self.seeded(sources.round, first), blamed(self.algorithm, f"in round {sources.round}"):
            yield


@dataclass(eq=False)
class HonestClient:
    """It answers with a row for each participant of its cohort that takes part."""

    half: SourceHalf
    cohort: range
    hosted: Senders
    data: LocalData
    memory: Memory = field(default_factory=Memory)

    def reply(self, broadcast: Broadcast, plan: Plan) -> Reply:
        present = within(plan.honest, self.cohort)
        sources = self.half.sources(self.hosted, self.data, present, self.memory, broadcast)
        reply = self.half.reply(sources)
        self.half.personalise(sources)
        return reply


def _checked(sent: Any, parts: Mapping[str, Part], sources: Sources) -> dict[str, Any]:
    """What an algorithm gave, with each part in its declared shape and dtype."""
    if not isinstance(sent, Mapping):
        raise ClientError(f"it returned {described(sent)}, not a dict such as {{'update': …}}")
    parameters, checked = sources._job.parameters, {}
    for name, value in sent.items():
        if name != UPDATE and name not in parts:
            raise unknown("part", name, [UPDATE, *parts])
        like = parameters if name == UPDATE else parts[name].like(parameters)
        shape, is_form = (
            (len(sources), *like.shape),
            name == UPDATE and isinstance(value, Gradients),
        )
        if not (is_form or torch.is_tensor(value)) or tuple(value.shape) != shape:
            raise ClientError(f"{name!r} must be a tensor of shape {shape}, not {described(value)}")
        checked[name] = value if is_form else value.detach().to(like).contiguous()
    return checked
