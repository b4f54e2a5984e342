"""Optimisation of poisons' inputs and labels, until their gradients do what is wanted."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fedpoison.clients.tools.pulls import Balance
from fedpoison.data import Data, Samples
from fedpoison.data.bounds import Bounds
from fedpoison.errors import ConfigError
from fedpoison.models import Model
from fedpoison.models.backward.traced import Traced, traced, twice_differentiable
from fedpoison.models.base import Learner

_UNDECIDED = 0.5  # the share of the steps in which a datum may lie between classes
_MOST_CLASSES = 100  # with more, class labels stay as they were
_LABEL_RATE, _HARDEST = 0.3, 100
_ENTRIES, _DATA = 1 << 24, 1024  # the most in one pass: of rows that are written out, and of data

Gap = Callable[[Tensor, Tensor], float]
"""From inputs and labels. It adds its derivative to theirs."""


def check_craftable(data: Data, model: Model, what: str) -> None:
    """Raise a ConfigError if this model's poisons cannot be optimised."""
    if not model.differentiates_inputs(data):
        raise ConfigError(
            f"{what} optimises the poisons' inputs, but the gradient of model {model.title!r} has "
            "no derivative in them, as with token ids or a Hardsigmoid. Send gradients, or poison "
            "data as label-flip and backdoors do"
        )


@dataclass(frozen=True, kw_only=True)
class Crafting:
    """Adam, at a rate that starts at `lr` times the `honest` data's deviation and falls to zero.

    Each attacker's row comes from so many consecutive data as `sizes` says, or else from one.
    """

    learner: Learner
    data: Data
    honest: Samples
    parameters: Tensor
    bounds: Bounds
    sizes: Sequence[int] | None
    steps: int
    lr: float

    def matching(self, start: Samples, wanted: Tensor) -> Samples:
        """Each attacker's row is to be its row of `wanted`."""
        wanted = wanted.to(self.parameters)

        def gap(inputs: Tensor, labels: Tensor) -> float:
            total = 0.0
            for attackers, rows in self._passes(inputs, labels, written=True):
                (distance := (rows().dense() - wanted[attackers]).square().sum()).backward()
                total += distance.item()
            return total

        return self._minimised(gap, start)[0]

    def balancing(self, start: Samples, balance: Balance) -> tuple[Samples, float]:
        """Also gives the norm of what is left of the pull that is needed."""
        count = len(self.sizes or start)

        def pulls(inputs: Tensor, labels: Tensor) -> Iterator[Callable[[], Tensor]]:
            if balance.pull is None and self.sizes is None and not self.learner.pools_losses:
                # No datum's own gradient is needed.
                for part in zip(inputs.split(_DATA), labels.split(_DATA), strict=True):
                    yield partial(self._summed, *part)
                return
            pull = balance.pull or (lambda rows: rows.dense().sum(0))
            for _, rows in self._passes(inputs, labels, written=False):
                yield lambda rows=rows: pull(rows())  # type: ignore[misc]

        def gap(inputs: Tensor, labels: Tensor) -> float:
            *others, last = pulls(inputs, labels)  # only one pass's graph is kept at a time
            rest = sum(pull().detach() for pull in others)
            left = balance.left(((kept := last()).detach() + rest) / count)
            kept.backward(left)
            for pull in others:
                pull().backward(left)
            return left.double().square().sum().item()

        found, least = self._minimised(gap, start)
        return found, math.sqrt(least)

    def _minimised(self, gap: Gap, start: Samples) -> tuple[Samples, float]:
        """The best data that it has seen, and their gap."""
        inputs = self.bounds.project(start.inputs.to(self.parameters)).clone().requires_grad_()
        labels = self.learner.placed(start.labels).clone()
        groups = [self._group(inputs, self.honest.inputs[:, self.bounds.columns])]
        if self.bounds.columns != slice(None):  # Adam leaves alone what has no gradient
            free = torch.zeros_like(inputs[0], dtype=torch.bool)
            free[self.bounds.columns] = True
            inputs.register_hook(lambda slope: slope.where(free, 0))
        undecided, leanings = 0, None
        if self.data.classes is None and not self.data.integer_labels:
            groups.append(self._group(labels.requires_grad_(), self.honest.labels))
        elif not self.data.label_shape and (self.data.classes or 0) <= _MOST_CLASSES:
            labels.clamp_(min=0)  # one that the loss ignores would give no gradient to follow
            leanings = one_hot(labels.long(), self.data.classes or -1).to(inputs).requires_grad_()
            groups.append({"params": [leanings], "lr": _LABEL_RATE})
            undecided = int(_UNDECIDED * self.steps)
        adam = torch.optim.Adam(groups, eps=torch.finfo(inputs.dtype).tiny ** 0.5)
        rate = torch.optim.lr_scheduler.CosineAnnealingLR(adam, self.steps)
        best, least = Samples(inputs.detach().clone(), labels.detach().clone()), math.inf
        with twice_differentiable(inputs.device):
            for step in range(self.steps + 1):
                adam.zero_grad()
                if leanings is not None and step == undecided:
                    labels = leanings.argmax(1).to(labels)
                if leanings is not None and 0 < step < undecided:
                    # A mixture hardens by degrees, so that the inputs can keep up.
                    hardness = _HARDEST ** (step / undecided)
                    # A leaf, since each of the gap's passes goes backward by itself.
                    hardened = (leanings.detach() * hardness).requires_grad_()
                    found = gap(inputs, hardened)
                    leanings.grad = None if hardened.grad is None else hardened.grad * hardness
                elif (found := gap(inputs, labels)) < least:
                    best, least = Samples(inputs.detach().clone(), labels.detach().clone()), found
                if not 0 < found < math.inf:
                    break
                adam.step()
                rate.step()
                inputs.data = self.bounds.project(inputs.data)
        return best, least

    def _group(self, moved: Tensor, honest: Tensor) -> dict[str, Any]:
        deviation = honest.double().std(correction=0).item()
        return {"params": [moved], "lr": self.lr * (deviation or 1)}

    def _passes(
        self, inputs: Tensor, labels: Tensor, *, written: bool
    ) -> Iterator[tuple[slice, Callable[[], Traced]]]:
        """Some attackers at a time, and how to work out their rows."""
        sizes, dim = self.sizes, len(self.parameters)
        count = len(sizes or inputs)
        edges = list(accumulate(sizes or [1] * count, initial=0))
        most = max(1, _DATA // max(sizes or [1]))
        if written or sizes or not self._is_factored(inputs):
            most = max(1, min(most, _ENTRIES // dim))
        for first in range(0, count, most):
            span = slice(first, min(count, first + most))
            part = slice(edges[span.start], edges[span.stop])
            yield span, partial(self._traced, inputs[part], labels[part], sizes and sizes[span])

    def _is_factored(self, inputs: Tensor) -> bool:
        return bool(
            self.learner.outers(self.parameters, self.learner.features(inputs[:1]), torch.sum)
        )

    def _summed(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return len(inputs) * self._traced(inputs, labels, [len(inputs)]).dense()[0]

    def _traced(self, inputs: Tensor, labels: Tensor, sizes: Sequence[int] | None) -> Traced:
        return traced(self.learner, self.parameters, inputs, labels, self._losses, sizes)

    def _losses(self, outputs: Any, labels: Tensor) -> Tensor:
        """A label that is undecided has a leaning to each class, and its loss is a mixture."""
        if labels.ndim == 1 + len(self.data.label_shape):
            return self.learner.losses(outputs, labels)
        kind = torch.long if self.data.integer_labels else labels.dtype
        classes = torch.arange(labels.shape[1], dtype=kind, device=labels.device)
        each = [self.learner.losses(outputs, label.expand(len(labels))) for label in classes]
        return (torch.stack(each, dim=1) * labels.softmax(1)).sum(1)
