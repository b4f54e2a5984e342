"""Gradients that autograd can follow back to the data that they came from."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.func import grad, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from fedpoison.models.base import Learner, Outers
from fedpoison.support.backends import backend
from fedpoison.support.streams import GLOBAL_STATE

_IN_CACHE = 1 << 17  # numbers

Losses = Callable[[Any, Tensor], Tensor]


@dataclass(frozen=True)
class Traced:
    """Each row is a run of outer products, left[i] ⊗ right[i]."""

    outers: Outers

    @classmethod
    def of(cls, rows: Tensor) -> "Traced":
        return cls([(rows.new_ones(len(rows), 1), rows)])

    def __len__(self) -> int:
        return len(self.outers[0][0])

    def squares(self) -> Tensor:
        """Each row's squared norm."""
        parts = [left.square().sum(1) * right.square().sum(1) for left, right in self.outers]
        return torch.stack(parts).sum(0)

    def dots(self, vector: Tensor) -> Tensor:
        pairs = zip(self.outers, self._matrices(vector), strict=True)
        return torch.stack(
            [((left @ coefficients) * right).sum(1) for (left, right), coefficients in pairs]
        ).sum(0)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return torch.cat([((left.T * weights) @ right).flatten() for left, right in self.outers])

    def dense(self) -> Tensor:
        parts = [(left[:, :, None] * right[:, None]).flatten(1) for left, right in self.outers]
        return torch.cat(parts, dim=1)

    def clamped_sum(self, low: Tensor, high: Tensor) -> Tensor:
        """Of the rows, with each coordinate held between its own bounds."""
        parts = zip(self.outers, self._matrices(low), self._matrices(high), strict=True)
        return torch.cat([_ClampedSum.apply(*outer, *ends).flatten() for outer, *ends in parts])

    def _matrices(self, vector: Tensor) -> list[Tensor]:
        shapes = [(left.shape[1], right.shape[1]) for left, right in self.outers]
        parts = vector.split([rows * columns for rows, columns in shapes])
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


class _ClampedSum(torch.autograd.Function):
    """Autograd would keep every product. This makes a few at a time, in each direction."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, low: Tensor, high: Tensor) -> Tensor:
        ctx.save_for_backward(left, right, low, high)
        sums = [product.clamp_(low[at], high[at]).sum(0) for at, product in _products(left, right)]
        return torch.cat(sums)

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, Tensor, None, None]:
        left, right, low, high = ctx.saved_tensors
        by_left, by_right = torch.empty_like(left), torch.zeros_like(right)
        for at, product in _products(left, right):
            passed = product.eq_(product.clamp(low[at], high[at])).mul_(slope[at])
            by_left[:, at] = (passed * right[:, None]).sum(2)
            by_right += passed.mul_(left[:, at, None]).sum(1)
        return by_left, by_right, None, None


def _products(left: Tensor, right: Tensor) -> Iterator[tuple[slice, Tensor]]:
    step = max(1, (_IN_CACHE if backend(right).fits_to_cache else 64 * _IN_CACHE) // right.numel())
    for start in range(0, left.shape[1], step):
        yield (at := slice(start, start + step)), left[:, at, None] * right[:, None]


def traced(
    learner: Learner,
    parameters: Tensor,
    inputs: Tensor,
    labels: Tensor,
    losses: Losses,
    sizes: Sequence[int] | None,
) -> Traced:
    """A row for each run of so many raw `inputs`, or with no `sizes` for each one."""

    def loss(at: Tensor, features: Tensor, labels: Tensor) -> Tensor:
        return losses(learner.steady_outputs(at, features), labels).mean()

    features = learner.features(inputs)
    if sizes is None:
        if outers := learner.outers(parameters, features, lambda s: losses(s, labels).sum()):
            return Traced(outers)
        # It fails for a branch on the data, and warns that it loops for a recurrent layer.
        with suppress(RuntimeError, ValueError), warnings.catch_warnings(action="ignore"):
            each = vmap(grad(loss), (None, 0, 0))
            return Traced.of(each(parameters, features[:, None], labels[:, None]))
    at, split = parameters.detach().requires_grad_(), [*sizes] if sizes else 1
    groups = zip(features.split(split), labels.split(split), strict=True)
    rows = [torch.autograd.grad(loss(at, *group), at, create_graph=True)[0] for group in groups]
    return Traced.of(torch.stack(rows))


@contextmanager
def twice_differentiable(device: torch.device) -> Iterator[None]:
    """PyTorch's fused attention and cuDNN's recurrent layers have no second derivative."""
    plain = backend(device).without_cudnn()
    with GLOBAL_STATE, plain, sdpa_kernel(SDPBackend.MATH), torch.enable_grad():
        yield
