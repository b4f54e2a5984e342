"""A Hessian estimated from past steps, in the compact form of Byrd et al., 1994."""

from collections.abc import Sequence

import torch
from torch import Tensor


def hessian_times(vector: Tensor, pairs: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """From pairs of a change of the model and the change of its gradient, the newest last.

    It is zero where they determine no Hessian, as when the model has not moved.
    """
    steps, changes = (torch.stack(part) for part in zip(*pairs, strict=True))
    products = steps @ changes.T
    sigma, lower = products[-1, -1] / steps[-1].dot(steps[-1]), products.tril(-1)
    top = torch.cat([sigma * (steps @ steps.T), lower], dim=1)
    bottom = torch.cat([lower.T, -products.diagonal().diag()], dim=1)
    seen = torch.cat([sigma * (steps @ vector), changes @ vector])
    first, second = torch.linalg.solve_ex(torch.cat([top, bottom]), seen).result.chunk(2)
    product = sigma * (vector - first @ steps) - second @ changes
    return product.where(product.isfinite().all(), 0)
