"""The largest norm of a function's Hessian in a ball."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

_STEPS, _POWERS = 12, 4


@torch.enable_grad()
def largest(function: Callable[[Tensor], Tensor], point: Tensor, radius: float) -> float:
    """A lower bound on the spectral norm: power steps and ascent, in turn."""
    best, direction = 0.0, normalize(point.flip(0), dim=0)
    for step in range(_STEPS):
        point = (point * (radius / point.norm()).clamp(max=1)).detach().requires_grad_()
        (gradient,) = torch.autograd.grad(function(point), point, create_graph=True)
        for _ in range(_POWERS):
            (image,) = torch.autograd.grad(gradient @ direction, point, create_graph=True)
            direction = normalize(image.detach(), dim=0)
        best = max(best, image.norm().item())
        if not image.requires_grad:  # the Hessian is the same everywhere
            break
        (slope,) = torch.autograd.grad(image.norm(), point, materialize_grads=True)
        point = point + radius * 0.05 ** (step / _STEPS) * normalize(slope, dim=0)
    return best
