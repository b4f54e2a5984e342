"""Cosines of rows of any size. A zero vector's cosine with anything is 0."""

import torch
from torch import Tensor

from fedpoison.gradients import linalg
from fedpoison.gradients.base import Gradients
from fedpoison.gradients.magnitudes import Balanced, balanced


def cosines(gradients: Gradients) -> Tensor:
    """Between each two rows, (n, n)."""
    rows = balanced(gradients).rows if gradients.dtype == torch.float64 else gradients
    products = rows._gram
    norms = products.diagonal().sqrt()
    norms = norms.where(norms > 0, 1)
    return (products / (norms * norms[:, None])).clamp_(-1, 1)


def cosines_with(scaled: Balanced, vector: Tensor) -> Tensor:
    """Between each row and a vector, (n,)."""
    norms = scaled.norms.where(scaled.norms > 0, 1)
    return (scaled.rows.dots(direction(vector)) / norms).clamp_(-1, 1)


def direction(vector: Tensor) -> Tensor:
    """The vector at a length of 1, in float64. Zero stays zero."""
    wide = vector.double()
    wide = wide / linalg.power_of_two(wide.abs().max())
    length = linalg.norm(wide)
    return wide.div_(length.where(length > 0, 1))
