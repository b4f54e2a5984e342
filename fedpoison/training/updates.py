"""Local training as in FedAvg: each source runs an optimizer of its own, and sends an update."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import takewhile, zip_longest

import numpy as np
import torch
from torch import Tensor

from fedpoison.data.local_data import Batch, LocalData, PerSource
from fedpoison.gradients import Dense, linalg
from fedpoison.support.backends import backend
from fedpoison.support.streams import seeded
from fedpoison.training import threads
from fedpoison.training.descent import descend, descend_together, parts_of
from fedpoison.training.local import Local
from fedpoison.training.reply import Reply
from fedpoison.training.schedules import Progress
from fedpoison.training.trainer import HONEST, Tampering, Trainer

_SIDE_BY_SIDE = 1 << 25  # the most parameters in all the models that train at once


@dataclass(frozen=True)
class _Plan:
    """A source's round: for each step, the number of its epoch and the places of its batch."""

    source: int
    steps: list[tuple[int, np.ndarray]]

    @property
    def cost(self) -> int:
        return sum(len(places) for _, places in self.steps)


@dataclass(frozen=True)
class UpdateTrainer(Trainer):
    """A row is the global model less the source's own, which points as a gradient does.

    Small models are stacked, and train together. Others train side by side, or in turn.
    """

    local: Local
    rounds: int
    seed: int

    def train(
        self,
        parameters: Tensor,
        round: int,
        data: LocalData,
        present: np.ndarray | None = None,
        tampering: Tampering = HONEST,
    ) -> Reply:
        assert isinstance(data, PerSource)
        if tampering.local:
            theirs = replace(self, local=tampering.local(self.local))
            return theirs.train(parameters, round, data, present, replace(tampering, local=None))
        sources = range(len(data.sizes)) if present is None else present.tolist()
        plans = [self._plan(round, data, source) for source in sources]
        rows = linalg.empty(parameters, len(plans), len(parameters))
        # An attack sees all its attackers' batches at once, and their parameters as flat rows.
        least = 2 if tampering is HONEST else max(2, len(plans))
        flat = tampering.gradients or tampering.parameters
        if not flat and (at_once := self._at_once(plans, data)) >= least:
            for places in _groups(plans, at_once):
                batches = _padded(data, plans, places, tampering)
                models = self.learner.stacked_models(parameters, len(places))
                updates = descend_together(self.local, models, self.rate(round), batches)
                rows.index_copy_(0, torch.from_numpy(places).to(rows.device), updates)
            return Reply(Dense(rows))
        buffers: dict[int, Tensor | None] = {}

        def in_step(places: Sequence[int], slot: int = 0) -> None:
            own = [plans[place] for place in places]
            models = {
                plan.source: self.learner.local_model(parameters, slot + i)
                for i, plan in enumerate(own)
            }
            with self._randomness(round, data.stream(own[0].source)):
                batches = _batches(data, own)
                descend(self.local, models, parameters, self.rate(round), batches, tampering)
            for place, model in zip(places, models.values(), strict=True):
                pairs = parts_of(parameters, model), model.parameters, parts_of(rows[place], model)
                for start, end, update in zip(*pairs, strict=True):
                    torch.sub(start, end.detach(), out=update)
                buffers[place] = model.buffers()

        if tampering is not HONEST:
            in_step(range(len(plans)))
        elif (workers := self._workers(plans, data)) > 1:
            for slot in range(workers):  # made here, since that may borrow the global generator
                self.learner.local_model(parameters, slot)
            longest = sorted(range(len(plans)), key=lambda place: -plans[place].cost)
            threads.side_by_side(lambda place, slot: in_step([place], slot), longest, workers)
        else:
            for place in range(len(plans)):
                in_step([place])
        sent = [own for _, own in sorted(buffers.items()) if own is not None]
        return Reply(Dense(rows), buffers=torch.stack(sent) if sent else None)

    def rate(self, round: int) -> float:
        optimizer = self.local.optimizer
        progress = Progress(first_rate=optimizer.lr, round=round, rounds=self.rounds)
        return optimizer.schedule.rate(progress)

    @property
    def row_rate(self) -> float:
        return 1.0

    def _plan(self, round: int, data: PerSource, source: int) -> _Plan:
        count = self.local.steps or self.local.epochs or 1
        least = None if self.local.steps else self.learner.least_batch
        numbers = range((round - 1) * count + 1, round * count + 1)
        return _Plan(source, [(n, used) for n in numbers for used in data.plan(source, n, least)])

    def _at_once(self, plans: Sequence[_Plan], data: PerSource) -> int:
        if len(plans) < 2 or data.is_lazy or not self.local.optimizer.is_elementwise:
            return 1
        return self.learner.trains_together([len(plan.steps[0][1]) for plan in plans])

    def _workers(self, plans: Sequence[_Plan], data: PerSource) -> int:
        """The global generators are shared, so dropout and random transforms must take turns."""
        learner = self.learner
        if not plans or backend(learner.device).has_one_queue or data.is_lazy or learner.is_random:
            return 1
        return threads.workers_for([plan.cost for plan in plans], _SIDE_BY_SIDE // learner.dim)

    def _randomness(self, round: int, stream: tuple[str, int]) -> AbstractContextManager[object]:
        if not self.learner.is_random:
            return nullcontext()
        return seeded(self.seed, *stream, round, device=self.learner.device)


def _batches(data: PerSource, plans: Sequence[_Plan]) -> Iterator[Batch]:
    """Each step's, from the plans that still have one."""
    for steps in zip_longest(*(plan.steps for plan in plans)):
        sources = [plan.source for plan, step in zip(plans, steps, strict=True) if step]
        numbers, used = zip(*filter(None, steps), strict=True)
        yield data.batch(sources, used, numbers[0])


def _groups(plans: Sequence[_Plan], most: int) -> list[np.ndarray]:
    """The places of those that train together, with the longest plans first."""
    longest = np.argsort([-len(plan.steps) for plan in plans], kind="stable")
    return np.array_split(longest, -(-len(plans) // most))


def _padded(
    data: PerSource, plans: Sequence[_Plan], group: np.ndarray, tampering: Tampering
) -> Iterator[Batch]:
    """As `_batches`, in the group's order. A short batch is padded with its own data."""
    ordered = [plans[place] for place in group]
    tampered = _batches(data, plans)  # which an attack gets unpadded, and in the rows' order
    for steps in zip_longest(*(plan.steps for plan in ordered)):
        numbers, used = zip(*takewhile(bool, steps), strict=True)
        sources, sizes = [plan.source for plan in ordered[: len(used)]], [*map(len, used)]
        if tampering.data:
            owners = (batch := next(tampered)).owners().numpy()
            places = _filled([np.flatnonzero(owners == source) for source in sources])
            yield Batch(tampering.data(batch).take(torch.from_numpy(np.concatenate(places))), sizes)
        else:
            yield Batch(data.batch(sources, _filled(used), numbers[0]).samples, sizes)


def _filled(batches: Sequence[np.ndarray]) -> list[np.ndarray]:
    most = max(map(len, batches))
    return [own if len(own) == most else np.resize(own, most) for own in batches]
