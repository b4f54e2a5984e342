"""Gradient inversion: a datum that has a given gradient (Hoang, 2024, Lemma 1, corrected)."""

import math
from collections.abc import Callable

import torch
from scipy.special import lambertw
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.data.bounds import Bounds

LOGISTIC_FLOOR = -float(lambertw(1 / math.e).real)
"""No datum has a logistic gradient g with αᵀg under this: the least value of t·σ(t), −0.2785."""

_TINY = 1e-300
_HALVINGS = 72
_FARTHEST_SCORE = 8.0  # past the peaks of both links
_PAST_THE_KINK = 1e-5  # as a cosine: farther than float32 rounds a score
_DECADES = 12  # by which a datum may be longer than its gradient

Curve = Callable[[Tensor], Tensor]
Residuals = Callable[[Tensor, Tensor], Tensor]


def least_squares(parameters: Tensor, gradients: Tensor, bounds: Bounds) -> Samples:
    """x lies along ±g, and y sets the residual.

    Since y is free, bounds that have 0 inside cost nothing. The paper's (g, αᵀg − 1) is right
    too, but cancels in float32.
    """
    units = gradients / gradients.norm(dim=1, keepdim=True).clamp(min=_TINY)
    inputs = bounds.shrink(torch.cat([units, -units]))
    residuals = (inputs * gradients.repeat(2, 1)).sum(1) / inputs.square().sum(1).clamp(min=_TINY)
    return _nearer(Samples(inputs, inputs @ parameters - residuals), residuals, gradients)


def logistic(
    parameters: Tensor, gradients: Tensor, bounds: Bounds, residuals: Residuals
) -> Samples:
    """(c·g, 0) or its mirror image (−c·g, 1), where c·σ(c·αᵀg) = 1.

    A gradient under the floor is first moved to the nearest one that a datum can have.
    """
    possible = _moved(gradients, parameters, (LOGISTIC_FLOOR - gradients @ parameters).clamp(min=0))
    # With s = αᵀg, the datum's score t = c·s solves t·σ(t) = s, so t = s + W(s·exp(−s)).
    s = (possible @ parameters).clamp(min=LOGISTIC_FLOOR)
    argument = (s * (-s).exp()).clamp(min=-1 / math.e + 1e-16)
    scores = s + torch.from_numpy(lambertw(argument.cpu().numpy()).real).to(s)
    unbounded = possible / scores.sigmoid()[:, None]
    return _mirrored(unbounded, parameters, gradients, bounds, residuals)


def robust(
    parameters: Tensor, gradients: Tensor, bounds: Bounds, residual: Curve, steepest: float
) -> Samples:
    """As `least_squares`, where the residual of a miss rises only up to the miss `steepest`.

    A longer gradient than that needs a longer x.
    """
    norms = gradients.norm(dim=1, keepdim=True)
    limit = torch.full_like(norms[:, 0], steepest).repeat(2)
    along = gradients / norms.clamp(min=_TINY).minimum(residual(limit).max())
    inputs = bounds.shrink(torch.cat([along, -along]))
    wanted = (inputs * gradients.repeat(2, 1)).sum(1) / inputs.square().sum(1).clamp(min=_TINY)
    misses = _root(lambda miss: residual(miss) - wanted, -limit, limit)
    return _nearer(Samples(inputs, inputs @ parameters - misses), residual(misses), gradients)


def binary(parameters: Tensor, gradients: Tensor, bounds: Bounds, residuals: Residuals) -> Samples:
    """For a symmetric loss whose residual r(t) at the label 0 is positive, and dies away.

    (c·g, 0) has the gradient g if its score t solves t·r(t) = αᵀg. That product is bounded on both
    sides, so g is first moved to the nearest gradient that a datum can have.
    """

    def product(scores: Tensor) -> Tensor:
        return scores * residuals(scores[:, None], torch.zeros_like(scores))[:, 0]

    zero, reach = gradients.new_zeros(1), gradients.new_full((1,), _FARTHEST_SCORE)
    low, high = _peak(lambda t: -product(t), -reach, zero), _peak(product, zero, reach)
    asked = gradients @ parameters
    allowed = asked.clamp(product(low), product(high))
    scores = _root(lambda t: product(t) - allowed, low, high)
    possible = _moved(gradients, parameters, allowed - asked)
    unbounded = possible / residuals(scores[:, None], torch.zeros_like(scores))
    return _mirrored(unbounded, parameters, gradients, bounds, residuals)


def relu(parameters: Tensor, gradients: Tensor, bounds: Bounds, residuals: Residuals) -> Samples:
    """(g, 0) itself, if the model gets that wrong. Else the nearest datum that it does."""
    margin = _PAST_THE_KINK * gradients.norm(dim=1) * parameters.norm()
    possible = _moved(gradients, parameters, (margin - gradients @ parameters).clamp(min=0))
    return _mirrored(possible, parameters, gradients, bounds, residuals)


def softmax(parameters: Tensor, gradients: Tensor, bounds: Bounds, classes: int) -> Samples:
    """A datum's gradient is u ⊗ v, of rank one, so any other gradient is cut down to that.

    Then x = t·v, the label y is u's one negative entry, and t·(1 − p_y) = −u_y. That may have two
    roots and v has two signs, so the nearest of four data is taken.
    """
    weights, wanted = parameters.view(classes, -1), gradients.unflatten(1, (classes, -1))
    units = torch.linalg.svd(wanted.nan_to_num(0, 0, 0), full_matrices=False).Vh[:, 0]
    units = torch.cat([units, -units])
    least, labels = (wanted.repeat(2, 1, 1) @ units[..., None])[..., 0].min(1)
    is_label, scores = torch.nn.functional.one_hot(labels, classes).bool(), units @ weights.T
    floor = (-least).clamp(min=_TINY).log()

    def surplus(log_length: Tensor) -> Tensor:
        chances = (log_length.exp()[:, None] * scores).log_softmax(1)
        return log_length + chances.masked_fill(is_label, -torch.inf).logsumexp(1) - floor

    peak = _peak(surplus, floor, top := floor + _DECADES * math.log(10))
    lengths = torch.cat([_root(surplus, floor, peak), _root(surplus, top, peak)]).exp()
    inputs = bounds.shrink((lengths * (least < 0).repeat(2))[:, None] * units.repeat(2, 1))
    residuals = (inputs @ weights.T).softmax(1) - is_label.repeat(2, 1).to(inputs)
    return _nearer(Samples(inputs, labels.repeat(2)), residuals, gradients)


def _moved(gradients: Tensor, parameters: Tensor, change: Tensor) -> Tensor:
    """The nearest gradients g whose αᵀg is greater by so much."""
    return gradients + change[:, None] * parameters / parameters.square().sum().clamp(_TINY)


def _mirrored(
    inputs: Tensor, parameters: Tensor, gradients: Tensor, bounds: Bounds, residuals: Residuals
) -> Samples:
    """(x, 0) or (−x, 1), which have the same gradient until they are bounded."""
    both = bounds.shrink(torch.cat([inputs, -inputs]))
    labels = torch.arange(2).to(inputs).repeat_interleave(len(inputs))
    return _nearer(Samples(both, labels), residuals(both @ parameters[:, None], labels), gradients)


def _nearer(candidates: Samples, residuals: Tensor, gradients: Tensor) -> Samples:
    """Of the candidates, stacked in turns of one for each gradient, the first of the nearest."""
    count, inputs = len(gradients), candidates.inputs
    got = residuals.reshape(len(inputs), -1, 1) * inputs[:, None]
    gaps = (got.view(-1, *gradients.shape) - gradients).norm(dim=2)
    near = gaps.nan_to_num(torch.inf) <= gaps.amin(0) + 1e-12 * gradients.norm(dim=1)
    return candidates.take(torch.arange(count).to(gaps.device) + count * near.byte().argmax(0))


def _root(curve: Curve, under: Tensor, over: Tensor) -> Tensor:
    """By bisection, between where each curve is under zero and over. With no root, an end."""
    for _ in range(_HALVINGS):
        reached = curve(middle := (under + over) / 2) >= 0
        under, over = under.where(reached, middle), middle.where(reached, over)
    return over


def _peak(curve: Curve, low: Tensor, high: Tensor) -> Tensor:
    """Of curves that rise and then fall, by ternary search."""
    for _ in range(_HALVINGS):
        left, right = low.lerp(high, 0.4), low.lerp(high, 0.6)
        rising = curve(left) < curve(right)
        low, high = left.where(rising, low), high.where(rising, right)
    return low
