"""How many poisons can hold a model still (Hoang, 2024, Lemmas 2 and 3)."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients
from fedpoison.gradients.convert import as_gradients
from fedpoison.gradients.magnitudes import balanced
from fedpoison.strategies.clipmean import ClipMean
from fedpoison.strategies.geomed import GeoMed
from fedpoison.strategies.mean import Mean
from fedpoison.strategies.rule import Rule


class Pull:
    """The honest rows' sum, in units of the most that one row can pull under the rule."""

    def __init__(self, rule: Any) -> None:
        self.rule = Rule.resolve(rule)
        if not isinstance(self.rule, GeoMed | ClipMean):
            aside = " One poison always beats the mean." if isinstance(self.rule, Mean) else ""
            raise ConfigError(
                f"strategy {self.rule.label()!r} has no certificate: geomed and clipmean do.{aside}"
            )
        self.total: Tensor | None = None
        self.at_rest = 0  # GeoMed's zero rows, each of which may pull either way

    def add(self, gradients: Gradients) -> None:
        if self.total is not None and gradients.dim != len(self.total):
            raise ConfigError(f"chunks differ in width: {len(self.total)} and {gradients.dim}")
        finite = gradients.finite()
        if not finite.all():
            gradients = gradients.select(finite.nonzero()[:, 0])
        if isinstance(self.rule, ClipMean):
            total = honest_sum(gradients, self.rule) / self.rule.radius
        else:
            rows, _, norms = balanced(gradients)
            total, at_rest = unit_sum(rows, norms)
            self.at_rest += at_rest
        self.total = total if self.total is None else self.total + total

    @property
    def poisons_needed(self) -> float:
        if self.total is None:
            raise ConfigError("there are no honest gradients")
        return max(0.0, float(self.total.norm()) - self.at_rest)


def poisons_needed(honest: Any, rule: Rule | str) -> float:
    """P*: poisons can make the aggregate zero if and only if there are at least this many.

    `honest` holds the honest gradients at the model in question: an (n, d) tensor or array, or an
    iterable of such chunks. For GeoMed, P* = ‖Σ g/‖g‖‖, less one for each zero row. For ClipMean,
    P* = ‖Σ clip(g)‖/radius. Rows with NaN or infinity are left out, as the rules leave them out.
    """
    pull = Pull(rule)
    for chunk in _chunks(honest):
        pull.add(as_gradients(chunk))
    return pull.poisons_needed


def honest_sum(gradients: Gradients, rule: Rule) -> Tensor:
    """Σ row, with each row clipped if the rule clips."""
    if isinstance(rule, ClipMean):
        scaled = balanced(gradients)
        return scaled.rows.weighted_sum(scaled.clipping(rule.radius))
    return len(gradients) * gradients.mean()


def unit_sum(gradients: Gradients, distances: Tensor) -> tuple[Tensor, int]:
    """Σ row/distance, and the number of rows left out because their distance is 0."""
    at_rest = distances == 0
    return gradients.weighted_sum(torch.where(at_rest, 0, 1 / distances)), int(at_rest.sum())


def _chunks(honest: Any) -> Iterable[Any]:
    whole = isinstance(honest, Gradients) or hasattr(honest, "__array__")
    if isinstance(honest, list | tuple) and honest and not isinstance(honest[0], Gradients):
        whole = np.ndim(honest[0]) < 2
    return [honest] if whole else honest
