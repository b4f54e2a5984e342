"""How many poisons can hold a model still (Hoang, 2024, Lemmas 2 and 3)."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients
from fedpoison.gradients.convert import as_gradients
from fedpoison.gradients.magnitudes import balanced
from fedpoison.strategies.clipmean import ClipMean
from fedpoison.strategies.cwmed import CwMed
from fedpoison.strategies.cwtm import CwTM
from fedpoison.strategies.geomed import GeoMed
from fedpoison.strategies.mean import Mean
from fedpoison.strategies.order_certificate import against_median, against_trimming
from fedpoison.strategies.rule import Rule


def certifiable(rule: Any) -> Rule:
    """The rule, if its threshold is known."""
    resolved = Rule.resolve(rule)
    if not isinstance(resolved, GeoMed | ClipMean | CwMed | CwTM):
        aside = " One poison always beats the mean." if isinstance(resolved, Mean) else ""
        raise ConfigError(
            f"strategy {resolved.label()!r} has no certificate: geomed, clipmean, cwmed and cwtm "
            f"do.{aside}"
        )
    return resolved


def poisons_needed(honest: Any, rule: Rule | str) -> float:
    """P*: poisons can make the aggregate zero if and only if there are at least this many.

    `honest` holds the honest gradients at the model in question: an (n, d) tensor or array, or an
    iterable of such chunks, which CwTM reads several times. docs/takeover.md has each rule's P*.
    Rows with NaN or infinity are left out, as the rules leave them out.

    Examples:
        >>> import fedpoison as fp
        >>> fp.poisons_needed([[2.0, 0], [5, 0], [-1, 0]], "geomed")
        1.0
    """
    rule, chunks = certifiable(rule), partial(_finite_chunks, honest)
    if isinstance(rule, CwMed):
        return against_median(chunks)
    if isinstance(rule, CwTM):
        if isinstance(honest, Iterator):
            raise ConfigError("cwtm reads the chunks several times: give a list, not an iterator")
        return against_trimming(chunks, rule.f)
    total, at_rest = torch.zeros(()), 0  # GeoMed's zero rows may each pull either way
    for gradients in chunks():
        if isinstance(rule, ClipMean):
            pull, resting = honest_sum(gradients, rule) / rule.radius, 0
        else:
            rows, _, norms = balanced(gradients)
            pull, resting = unit_sum(rows, norms)
        total, at_rest = pull + total.to(pull), at_rest + resting
    return max(0.0, float(total.norm()) - at_rest)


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


def _finite_chunks(honest: Any) -> Iterator[Gradients]:
    width, count = None, 0
    for gradients in map(as_gradients, _chunks(honest)):
        if width not in (None, gradients.dim):
            raise ConfigError(f"chunks differ in width: {width} and {gradients.dim}")
        width, finite = gradients.dim, gradients.finite()
        if finite.any():
            count += 1
            yield gradients if finite.all() else gradients.select(finite.nonzero()[:, 0])
    if not count:
        raise ConfigError(
            "there are no honest gradients" + " without NaN or infinity" * bool(width)
        )


def _chunks(honest: Any) -> Iterable[Any]:
    whole = isinstance(honest, Gradients) or hasattr(honest, "__array__")
    if isinstance(honest, list | tuple) and honest and not isinstance(honest[0], Gradients):
        whole = np.ndim(honest[0]) < 2
    return [honest] if whole else honest
