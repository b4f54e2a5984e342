"""The models that rows stand for, `parameters - rate * row`, mostly without writing them out.

They lie very close together, so the plain formulas for their angles and norms would cancel.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from fedpoison.gradients import Dense, linalg
from fedpoison.gradients.angles import cosines, cosines_with, direction
from fedpoison.gradients.magnitudes import Balanced

_CANCELLED = 1e-6  # a difference under this share of its terms has fewer than ten digits left


class LocalModels:
    """Model i is a positive multiple of `base[i]`·ĝ − `step[i]`·r̂ᵢ, of which one factor is 1.

    ĝ and r̂ᵢ are the directions of the global model and of the row.
    """

    def __init__(self, scaled: Balanced, parameters: Tensor, rate: float) -> None:
        self._scaled, self._parameters = scaled, parameters
        size = linalg.norm(parameters).clamp(max=linalg.LARGEST)
        steps = (rate * scaled.units * scaled.norms).clamp(max=linalg.LARGEST)
        self._units = steps.maximum(size).clamp(min=linalg.TINY)
        self._base, self._step = size / self._units, steps / self._units
        self._leaning = cosines_with(scaled, parameters)
        self._along = self._base - self._step * self._leaning  # the part that lies along ĝ
        self._norms = self._along.hypot(self._step * (1 - self._leaning.square()).sqrt())
        # A row may undo nearly all of the global model.
        self._undone = bool((self._norms.square() < _CANCELLED * self._base).any())
        if self._undone:
            spans = (span.norm(dim=1) for span in self._spans(torch.ones_like(self._norms)))
            self._norms = torch.stack(list(spans)).norm(dim=0)

    def growth(self) -> Tensor:
        """Each model's norm less the global model's, (n,), in some common unit."""
        squares = self._step * (self._step - 2 * self._base * self._leaning)
        relative = squares / (self._norms + self._base).clamp(min=linalg.TINY)
        return relative * (self._units / self._units.max())

    def cosine_distances(self) -> Tensor:
        """1 − cos between each two, (n, n). A zero model is at 1 from any that is not zero."""
        zero = self._norms == 0
        inverse = (1 / self._norms).where(~zero, 0)
        # 1 − cos is half the squared distance between the directions, in which ĝ cancels exactly.
        along, step = self._along * inverse, self._step * inverse
        across = cosines(self._scaled.rows) - self._leaning.outer(self._leaning)
        across *= step.outer(step)
        own = across.diagonal()
        squares = (along - along[:, None]).square() + (own + own[:, None] - 2 * across)
        lost = squares < _CANCELLED * (step.square() + step.square()[:, None])
        # Twins among a minority are near enough to 0, beside the distances to all others.
        if self._undone or 2 * (lost.sum(1) > 1).sum() > len(lost):
            squares = torch.zeros_like(squares)
            for span in self._spans(inverse):
                squares += Dense(span).pairwise()
        return (squares.clamp_(min=0) / 2).where(zero == zero[:, None], 1)

    def _spans(self, factors: Tensor) -> Iterator[Tensor]:
        """The models over their units and times these, a few coordinates at a time."""
        norms, heading = self._scaled.norms, direction(self._parameters)
        base, step = factors * self._base, factors * self._step / norms.where(norms > 0, 1)
        for span in self._scaled.rows.spans():
            part, heading = heading[: span.shape[1]], heading[span.shape[1] :]
            yield base.outer(part) - step[:, None] * span


def local_model(row: Tensor, parameters: Tensor, rate: float) -> Tensor:
    """One of them, written out in float64."""
    return parameters.double().sub(row, alpha=rate)
