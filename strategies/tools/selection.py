"""Choosing rows so that their order never matters: a tie goes by what the rows hold."""

from functools import lru_cache

import torch
from torch import Tensor

from fedpoison.gradients import Gradients
from fedpoison.gradients.magnitudes import balanced
from fedpoison.support.backends import backend
from fedpoison.support.streams import torch_stream


def by_content(gradients: Gradients) -> Tensor:
    """The rows' positions, in an order that depends on their values alone."""
    direction = _direction(gradients.dim, gradients.device)
    if gradients.dtype != torch.float64:
        return gradients.dots(direction).argsort(stable=True)
    scaled = balanced(gradients)
    return (scaled.relative_units() * scaled.rows.dots(direction)).argsort(stable=True)


def lowest(scores: Tensor, count: int, gradients: Gradients) -> Tensor:
    """Weights of 1/count on the rows with the lowest scores. `scores` is (n,) or (m, n)."""
    chosen = scores <= scores.kthvalue(count, keepdim=True).values
    if not backend(scores).reads_freely or (chosen.sum(-1) > count).any():
        order = by_content(gradients)
        places = order[scores[..., order].argsort(stable=True)[..., :count]]
        chosen = torch.zeros_like(chosen).scatter_(-1, places, True)
    return chosen.double() / count


@lru_cache(maxsize=2)
def _direction(dim: int, device: torch.device) -> Tensor:
    return torch.rand(dim, generator=torch_stream(0, "ties"), dtype=torch.float64).to(device)
