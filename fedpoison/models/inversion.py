"""Gradient inversion: a datum that has a given gradient (Hoang, 2024, Lemma 1, corrected)."""

import math

import torch
from scipy.special import lambertw
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.data.bounds import Bounds

LOGISTIC_FLOOR = -float(lambertw(1 / math.e).real)
"""No datum has a logistic gradient g with αᵀg under this: the least value of t·σ(t), −0.2785."""

_TINY = 1e-300


def least_squares(parameters: Tensor, gradients: Tensor, bounds: Bounds) -> Samples:
    """x lies along ±g, and y sets the residual.

    Since y is free, bounds that have 0 inside cost nothing. The paper's (g, αᵀg − 1) is right
    too, but cancels in float32.
    """
    units = gradients / gradients.norm(dim=1, keepdim=True).clamp(min=_TINY)
    inputs = bounds.shrink(torch.cat([units, -units]))
    residuals = (inputs * gradients.repeat(2, 1)).sum(1) / inputs.square().sum(1).clamp(min=_TINY)
    return _nearer(Samples(inputs, inputs @ parameters - residuals), residuals, gradients)


def logistic(parameters: Tensor, gradients: Tensor, bounds: Bounds) -> Samples:
    """(c·g, 0) or its mirror image (−c·g, 1), where c·σ(c·αᵀg) = 1.

    A gradient under the floor is first moved to the nearest one that a datum can have.
    """
    shortfall = (LOGISTIC_FLOOR - gradients @ parameters).clamp(min=0)
    possible = gradients + shortfall[:, None] * parameters / parameters.square().sum().clamp(_TINY)
    # With s = αᵀg, the datum's score t = c·s solves t·σ(t) = s, so t = s + W(s·exp(−s)).
    s = (possible @ parameters).clamp(min=LOGISTIC_FLOOR)
    argument = (s * (-s).exp()).clamp(min=-1 / math.e + 1e-16)
    scores = s + torch.from_numpy(lambertw(argument.cpu().numpy()).real).to(s)
    unbounded = possible / scores.sigmoid()[:, None]

    inputs = bounds.shrink(torch.cat([unbounded, -unbounded]))
    labels = torch.cat([torch.zeros_like(s), torch.ones_like(s)])
    return _nearer(Samples(inputs, labels), (inputs @ parameters).sigmoid() - labels, gradients)


def _nearer(candidates: Samples, residuals: Tensor, gradients: Tensor) -> Samples:
    """Of two stacked candidates for each gradient, the first, unless the second is nearer."""
    gaps = (residuals[:, None] * candidates.inputs - gradients.repeat(2, 1)).norm(dim=1)
    first, second = gaps.chunk(2)
    take_second = second < first - 1e-12 * gradients.norm(dim=1)
    return candidates.take(torch.arange(len(first)).to(first.device) + len(first) * take_second)
