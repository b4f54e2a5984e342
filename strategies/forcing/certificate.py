"""How many poisons can hold a model still (Hoang, 2024, Lemmas 2 and 3)."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients, Stacked
from fedpoison.gradients.convert import as_gradients
from fedpoison.models import LinearModel, Model
from fedpoison.settings.plugins import is_built_in
from fedpoison.strategies.forcing import Chunks, Floor, Forced, Threshold
from fedpoison.strategies.rule import Claims, Rule, speaks_for_itself
from fedpoison.support.searches import least

_MOST_PER_HONEST = 100  # attackers that a search tries, for each honest row
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Certificate:
    """How many poisons can hold a model still: as `gradients`, and as `data` of any size.

    Fewer than `data` cannot, and `data_at_most` can. Each of the three may be infinite.

    Examples:
        >>> Certificate(gradients=26.5, data=170.2, data_at_most=170.2).data_is_exact
        True
    """

    gradients: float
    data: float
    data_at_most: float

    @property
    def data_is_exact(self) -> bool:
        """Whether the two bounds meet."""
        return self.data == self.data_at_most


def whole(needed: float) -> float:
    """A threshold as a count of attackers, or infinity."""
    return needed if math.isinf(needed) else math.ceil(needed - _ROUNDING)


def most_accepted(rule: Rule, honest: int, limit: int) -> int:
    """The most attackers, up to a limit, that a rule can be told to expect beside so many rows."""
    refused = least(
        lambda count: not rule.with_default_f(count).accepts(honest + count), limit, limit
    )
    return int(min(limit, refused - 1))


def certifiable(rule: Any) -> Rule:
    """The rule, if its threshold is known."""
    resolved = Rule.resolve(rule)
    says = speaks_for_itself(resolved)
    if says and (Claims.BOUNDED in resolved.claims or not is_built_in(type(resolved))):
        return resolved
    aside = " One poison always beats the mean." if says else ""
    raise ConfigError(
        f"strategy {resolved.title!r} has no certificate: geomed, clipmean, cwmed and cwtm do, and "
        f"so does a rule of yours that has the method `force`.{aside}"
    )


def poisons_needed(honest: Any, rule: Rule | str) -> float:
    """P*: poisons can make the aggregate zero if and only if there are at least this many.

    Args:
        honest: the honest gradients at the model in question: an (n, d) tensor or array, or an
            iterable of such chunks, which CwTM reads several times. Rows with NaN or infinity are
            left out, as the rules leave them out.
        rule: docs/takeover.md has each one's formula.

    Returns:
        P*, which may have a fraction or be infinite.

    Examples:
        >>> import fedpoison as fp
        >>> fp.poisons_needed([[2.0, 0], [5, 0], [-1, 0]], "geomed")
        1.0
    """
    return _threshold(certifiable(rule), _passes(honest), None).gradients


def certificate(honest: Any, rule: Rule | str, model: Model, parameters: Tensor) -> Certificate:
    """As `poisons_needed`, for data too. `honest` are this model's rows at these parameters."""
    rule, chunks = certifiable(rule), _passes(honest)
    lowest = model.gradient_floor
    floor = None if lowest is None or math.isinf(lowest) else Floor(parameters.double(), lowest)
    needed, above_floor = _threshold(rule, chunks, floor)
    if lowest == -math.inf or math.isinf(needed) or not needed:
        return Certificate(needed, needed, needed)
    if floor is None:  # but features of zero give any linear model a gradient of zero
        by_zeros = isinstance(model, LinearModel) and _zeros_do(rule, chunks, int(whole(needed)))
        return Certificate(needed, needed, needed if by_zeros else math.inf)
    if above_floor is not None:
        return Certificate(needed, above_floor, above_floor)
    return Certificate(needed, needed, _by_search(rule, chunks, floor, int(whole(needed))))


def _threshold(rule: Rule, chunks: Chunks, floor: Floor | None) -> Threshold:
    by_formula = speaks_for_itself(rule, "_threshold") and rule._threshold(chunks, floor)
    return by_formula or Threshold(_by_search(rule, chunks, None, 0))


def _by_search(rule: Rule, chunks: Chunks, floor: Floor | None, guess: int) -> float:
    """The fewest with which `force` reaches zero."""
    honest = Stacked(list(chunks()))
    nearly_zero = _ROUNDING * float(honest.norms().median())

    def holds(poisons: int) -> bool:
        forced = _toward_zero(rule, honest, poisons, floor)
        allowed = floor is None or floor.shortfall(forced.rows).max() <= _ROUNDING
        return bool(allowed and forced.aggregate.norm() <= nearly_zero)

    if (alone := rule.with_default_f(0)).accepts(len(honest)) and alone(
        honest
    ).norm() <= nearly_zero:
        return 0.0
    most = most_accepted(rule, len(honest), _MOST_PER_HONEST * len(honest))
    return float(least(holds, guess, most))


def _zeros_do(rule: Rule, chunks: Chunks, poisons: int) -> bool:
    if not rule._held_by_zeros:
        return False
    honest = Stacked(list(chunks()))
    sent = _toward_zero(rule, honest, poisons, None).rows
    return bool(sent.norm() <= _ROUNDING * honest.norms().median())


def _toward_zero(rule: Rule, honest: Gradients, poisons: int, floor: Floor | None) -> Forced:
    zero = torch.zeros(honest.dim, dtype=torch.float64, device=honest.device)
    if (forced := rule.with_default_f(poisons).force(honest, poisons, zero, floor)) is None:
        raise ConfigError(f"strategy {rule.title!r} has no certificate: its `force` gave None")
    return forced


def _passes(honest: Any) -> Chunks:
    passes = [partial(_finite_chunks, honest)]

    def once() -> Iterator[Gradients]:
        if not passes:
            raise ConfigError(
                "this rule reads the chunks several times: give a list, not an iterator"
            )
        return passes.pop()()

    return once if isinstance(honest, Iterator) else passes[0]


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
            "there are no honest gradients" + (" without NaN or infinity" if width else "")
        )


def _chunks(honest: Any) -> Iterable[Any]:
    whole = isinstance(honest, Gradients) or hasattr(honest, "__array__")
    if isinstance(honest, list | tuple) and honest and not isinstance(honest[0], Gradients):
        whole = np.ndim(honest[0]) < 2
    return [honest] if whole else honest
