"""Local training as in FedAvg: each source runs an optimizer of its own, and sends an update."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile, zip_longest

import numpy as np
import torch
from torch import Tensor

from fedpoison.data.local_data import Batch, PerSource
from fedpoison.gradients import Dense, Gradients, linalg
from fedpoison.support.backends import backend
from fedpoison.support.streams import seeded
from fedpoison.training import threads
from fedpoison.training.descent import Descent, parts_of
from fedpoison.training.local import Local
from fedpoison.training.reply import BUFFERS
from fedpoison.training.schedules import Progress
from fedpoison.training.trainer import HONEST, Job, Trainer

_SIDE_BY_SIDE = 1 << 25  # the most parameters in all the models that train at once


class _Plan:
    """A source's round. Its batches are drawn an epoch at a time, to spare memory."""

    def __init__(
        self, source: int, numbers: range, draw: Callable[[int], list[np.ndarray]]
    ) -> None:
        self.source, self._numbers, self._draw = source, numbers, draw
        self._first = draw(numbers[0])
        self.first_batch, self.step_count = len(self._first[0]), len(numbers) * len(self._first)
        self.cost = len(numbers) * sum(map(len, self._first))

    def steps(self) -> Iterator[tuple[int, np.ndarray]]:
        """For each, the number of its epoch and the places of its batch."""
        for number in self._numbers:
            for places in self._first if number == self._numbers[0] else self._draw(number):
                yield number, places


@dataclass(frozen=True)
class UpdateTrainer(Trainer):
    """A row is the global model less the source's own, which points as a gradient does.

    Small models are stacked, and train together. Others train side by side, or in turn.
    """

    local: Local
    batch: int | None
    rounds: int
    seed: int

    def train(self, job: Job) -> tuple[Gradients, dict[str, Tensor]]:
        data, tampering = job.data, job.tampering
        assert isinstance(data, PerSource)
        plans = self._plans(job, data)
        rows = linalg.empty(job.parameters, len(plans), len(job.parameters))
        # An attack sees all its attackers' batches at once, and their parameters as flat rows.
        least = 2 if tampering is HONEST else max(2, len(plans))
        flat = tampering.gradients or tampering.parameters
        if not flat and (at_once := self._at_once(plans, data)) >= least:
            for places in _groups(plans, at_once):
                index = torch.from_numpy(places).to(rows.device)
                models = self.learner.stacked_models(job.parameters, len(places))
                descent = self._descent(job, index)
                batches = self._varied(_padded(job, plans, places), job.round)
                descent.together(models, batches, rows, index)
            return Dense(rows), {}
        starts = job.parameters.expand_as(rows) if job.start is None else job.start
        buffers: dict[int, Tensor | None] = {}

        def in_step(places: range, slot: int = 0) -> None:
            chosen = [plans[place] for place in places]
            models = {
                plans[place].source: self.learner.local_model(
                    starts[place], slot + i, None if job.buffers is None else job.buffers[place]
                )
                for i, place in enumerate(places)
            }
            with self._randomness(job.round, data.stream(chosen[0].source)):
                descent = self._descent(job, slice(places.start, places.stop))
                batches = (replace(b, samples=tampering.samples(b)) for b in _batches(data, chosen))
                descent.each(models, self._varied(batches, job.round), tampering)
            for place, model in zip(places, models.values(), strict=True):
                before, updates = parts_of(starts[place], model), parts_of(rows[place], model)
                for start, end, update in zip(before, model.parameters, updates, strict=True):
                    torch.sub(start, end.detach(), out=update)
                buffers[place] = model.buffers()

        def alone(place: int, slot: int = 0) -> None:
            in_step(range(place, place + 1), slot)

        if tampering is not HONEST:
            in_step(range(len(plans)))
        elif (workers := self._workers(plans, data)) > 1:
            for slot in range(workers):  # made here, since that may borrow the global generator
                self.learner.local_model(job.parameters, slot)
            longest = sorted(range(len(plans)), key=lambda place: -plans[place].cost)
            threads.side_by_side(alone, longest, workers)
        else:
            for place in range(len(plans)):
                alone(place)
        sent = [flat for _, flat in sorted(buffers.items()) if flat is not None]
        return Dense(rows), {BUFFERS: torch.stack(sent)} if sent else {}

    def batches(self, job: Job) -> Iterator[Batch]:
        assert isinstance(job.data, PerSource)
        once = replace(self, local=self.local.replace(epochs=1)) if self.local.epochs else self
        return _batches(job.data, once._plans(job, job.data))

    def step_counts(self, sizes: Tensor) -> Tensor:
        if self.local.steps or self.batch is None:
            return torch.full_like(sizes, self.local.steps or self.local.epochs or 1)
        later_batches = ((sizes - self.learner.least_batch) // self.batch).clamp(min=0)
        return (self.local.epochs or 1) * (1 + later_batches)

    def rate(self, round: int) -> float:
        optimizer = self.local.optimizer
        progress = Progress(first_rate=optimizer.lr, round=round, rounds=self.rounds)
        return optimizer.schedule.rate(progress)

    @property
    def row_rate(self) -> float:
        return 1.0

    def _varied(self, batches: Iterator[Batch], round: int) -> Iterator[Batch]:
        if self.augmenter is None:
            return batches
        return (
            replace(batch, samples=self.augmented(batch.samples, round, step))
            for step, batch in enumerate(batches)
        )

    @property
    def _is_random(self) -> bool:
        return self.learner.is_random or self.local.optimizer.own is not None

    def _plans(self, job: Job, data: PerSource) -> list[_Plan]:
        count = self.local.steps or self.local.epochs or 1
        least = None if self.local.steps else self.learner.least_batch
        numbers = range((job.round - 1) * count + 1, job.round * count + 1)
        sources = range(len(data.sizes)) if job.present is None else job.present.tolist()
        return [_Plan(s, numbers, partial(data.plan, s, least=least)) for s in sources]

    def _descent(self, job: Job, places: Tensor | slice) -> Descent:
        start, correction = (
            None if rows is None else _at(rows, places) for rows in (job.start, job.correction)
        )
        local = self.local if job.proximal is None else self.local.replace(proximal=job.proximal)
        return Descent(local, self.rate(job.round), job.parameters, start, correction)

    def _at_once(self, plans: Sequence[_Plan], data: PerSource) -> int:
        if len(plans) < 2 or data.is_lazy or not self.local.optimizer.is_elementwise:
            return 1
        return self.learner.trains_together([plan.first_batch for plan in plans])

    def _workers(self, plans: Sequence[_Plan], data: PerSource) -> int:
        """The global generators are shared, so dropout and random transforms must take turns."""
        learner = self.learner
        if not plans or backend(learner.device).has_one_queue or data.is_lazy or self._is_random:
            return 1
        return threads.workers_for([plan.cost for plan in plans], _SIDE_BY_SIDE // learner.dim)

    def _randomness(self, round: int, stream: tuple[str, int]) -> AbstractContextManager[object]:
        if not self._is_random:
            return nullcontext()
        return seeded(self.seed, *stream, round, device=self.learner.device)


def _at(rows: Tensor, places: Tensor | slice) -> Tensor:
    """`index_select` copies whole rows, and is several times as fast as indexing."""
    return rows[places] if isinstance(places, slice) else rows.index_select(0, places)


def _batches(data: PerSource, plans: Sequence[_Plan]) -> Iterator[Batch]:
    """Each step's, from the plans that still have one."""
    for steps in zip_longest(*(plan.steps() for plan in plans)):
        sources = [plan.source for plan, step in zip(plans, steps, strict=True) if step]
        numbers, used = zip(*filter(None, steps), strict=True)
        yield data.batch(sources, used, numbers[0])


def _groups(plans: Sequence[_Plan], most: int) -> list[np.ndarray]:
    """The places of those that train together, with the longest plans first."""
    longest = np.argsort([-plan.step_count for plan in plans], kind="stable")
    return np.array_split(longest, -(-len(plans) // most))


def _padded(job: Job, plans: Sequence[_Plan], group: np.ndarray) -> Iterator[Batch]:
    """As `_batches`, in the group's order. A short batch is padded with its own data."""
    data, tampering = job.data, job.tampering
    assert isinstance(data, PerSource)
    ordered = [plans[place] for place in group]
    tampered = _batches(data, plans)  # which an attack gets unpadded, and in the rows' order
    for steps in zip_longest(*(plan.steps() for plan in ordered)):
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
    return [batch if len(batch) == most else np.resize(batch, most) for batch in batches]
