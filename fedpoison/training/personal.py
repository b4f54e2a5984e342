"""What each source keeps of a model for itself: some layers, or a whole model."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedpoison.gradients import Dense, Gradients
from fedpoison.models.base import Layout, Learner
from fedpoison.training.memory import Memory
from fedpoison.training.reply import BUFFERS
from fedpoison.training.trainer import HONEST, Job, Trainer

_NAMES = "own parameters", "own buffers"  # in a source's memory


class Own(NamedTuple):
    """Flat parameters, and any flat buffers: of one source, or with a row for each of several."""

    parameters: Tensor
    buffers: Tensor | None

    def at(self, row: int) -> "Own":
        return Own(self.parameters[row], None if self.buffers is None else self.buffers[row])


@dataclass(frozen=True, eq=False)
class PersonalModels:
    """A source's model is the global one, with its own values for the entries that are `kept`.

    `learner` trains a whole model, which is `start` at first. The server has `shared`.
    """

    learner: Learner
    shared: Learner
    layout: Layout
    kept: Collection[str]
    start: Own

    @property
    def are_whole(self) -> bool:
        """Else each source has only some layers, which the global model lacks."""
        return self.learner is self.shared

    def recall(self, memory: Memory, sources: np.ndarray) -> Own:
        """Not to be written to."""
        pairs = zip(_NAMES, self.first, strict=True)
        parts: list[Any] = [
            None if first is None else memory.recall(name, sources, first) for name, first in pairs
        ]
        return Own(*parts)

    def keep(self, memory: Memory, sources: np.ndarray, own: Own) -> None:
        for name, rows in zip(_NAMES, own, strict=True):
            if rows is not None:
                memory.keep(name, sources, rows)

    def held_in(self, state: Mapping[str, Any]) -> Own | None:
        """By the source whose memory this is. None if it has not yet taken part."""
        return Own(state[_NAMES[0]], state.get(_NAMES[1])) if _NAMES[0] in state else None

    @cached_property
    def first(self) -> Own:
        """What a source keeps before it has taken part."""
        return self.start if self.are_whole else self._own_part(self.start)

    def whole(self, own: Own, parameters: Tensor) -> Own:
        """The models of those who keep this, beside these global parameters."""
        if self.are_whole:
            return own
        joined = own.parameters.new_empty(*own.parameters.shape[:-1], self.learner.dim)
        joined[..., self._shared_places], joined[..., self._places] = parameters, own.parameters
        buffers = self.start.buffers if self.shared.buffers is None else self.shared.buffers
        if buffers is None or own.buffers is None:
            return Own(joined, None)
        buffers = buffers.repeat(*own.buffers.shape[:-1], 1)
        buffers[..., self._buffer_places] = own.buffers
        return Own(joined, buffers)

    @contextmanager
    def testing(self, own: Own, parameters: Tensor) -> Iterator[Tensor]:
        """Gives the parameters of one source's model, while `learner` has its buffers."""
        (whole, buffers), before = self.whole(own, parameters), self.learner.buffers
        self.learner.buffers = buffers
        try:
            yield whole
        finally:
            self.learner.buffers = before

    def trained(
        self, trainer: Trainer, job: Job, own: Own
    ) -> tuple[Gradients, dict[str, Tensor], Own]:
        """As `Trainer.train`, with rows of the shared layers alone. Also gives their own."""
        starts = self.whole(own, job.parameters if job.start is None else job.start)
        shared, tampering = self._shared_places, job.tampering
        if tampering is not HONEST:
            hooks = {
                key: self._on_shared(getattr(tampering, key)) for key in ("gradients", "parameters")
            }
            tampering = replace(tampering, **hooks)
        correction = job.correction
        if correction is not None:
            correction = torch.zeros_like(starts.parameters).index_copy_(1, shared, correction)
        whole = self.whole(self.first, job.parameters).parameters
        rows, parts = replace(trainer, learner=self.learner).train(
            job._replace(
                parameters=whole,
                start=starts.parameters,
                buffers=starts.buffers,
                tampering=tampering,
                correction=correction,
            )
        )
        updates, buffers = rows.dense(), parts.pop(BUFFERS, None)
        steps = self._own_part(Own(updates, buffers))
        if buffers is not None and self.shared.buffers is not None:  # their own must not show
            parts[BUFFERS] = buffers.clone()
            parts[BUFFERS][:, self._buffer_places] = self.shared.buffers[self._buffer_places]
        after = Own(own.parameters - trainer.row_rate * steps.parameters, steps.buffers)
        return Dense(updates.index_select(1, shared)), parts, after

    def _on_shared(self, hook: Callable[..., Tensor] | None) -> Any:
        """An attack sees and changes only what is in a row."""

        def on_whole(*given: Tensor) -> Tensor:
            assert hook is not None
            changed = hook(*(rows.index_select(1, self._shared_places) for rows in given))
            return given[-1].index_copy(1, self._shared_places, changed)

        return hook and on_whole

    def _own_part(self, model: Own) -> Own:
        buffers = None if model.buffers is None else model.buffers[..., self._buffer_places]
        return Own(model.parameters[..., self._places], buffers)

    @cached_property
    def _marks(self) -> dict[str, Tensor]:
        shapes = self.layout.shapes.items()
        return {name: torch.tensor(name in self.kept).expand(shape) for name, shape in shapes}

    @cached_property
    def _places(self) -> Tensor:
        return self.learner.flat(self._marks).nonzero()[:, 0].to(self.learner.device)

    @cached_property
    def _shared_places(self) -> Tensor:
        return (~self.learner.flat(self._marks)).nonzero()[:, 0].to(self.learner.device)

    @cached_property
    def _buffer_places(self) -> Tensor:
        marks = self.learner.flat_buffers(self._marks)
        assert marks is not None
        return marks.nonzero()[:, 0]
