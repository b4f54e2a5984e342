"""Many sources' copies of a small module, which take each local step in one pass."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import vmap

from fedpoison.data import Samples
from fedpoison.models.backward import layerwise
from fedpoison.models.base import StackedModels
from fedpoison.models.modules import anatomy
from fedpoison.models.modules.forward import Forward


def is_perceptron(forward: Forward) -> bool:
    """Whether it is a plain stack of layers without convolutions."""
    layers = forward.module.children()
    return layerwise.suits(forward) and not any(type(layer) is nn.Conv2d for layer in layers)


@torch.enable_grad()
def can_be_stacked(forward: Forward, trial: Samples) -> bool:
    """Whether `StackedModules` gives what autograd does, for two sources of half the trial each."""
    if anatomy.recurs(forward.module) or anatomy.padded_tables(forward.module):
        return False
    try:
        found = StackedModules(forward, forward.first(), 2).gradients(trial, np.array([2, 2]))
    except (RuntimeError, ValueError):  # a branch on the data, say
        return False
    second = trial.part(2, 4)
    leaves = {
        name: parameter.detach().requires_grad_() for name, parameter in forward.trained.items()
    }
    loss = forward.loss(leaves, second.inputs, second.labels)
    # An optimizer skips a parameter that has no gradient, where one of zero would let it decay.
    used = torch.autograd.grad(loss, [*leaves.values()], allow_unused=True)
    row = torch.cat([stacked[1].flatten() for stacked in found])
    dense = all(gradient is not None and not gradient.is_sparse for gradient in used)
    return dense and forward.confirms(row, second.inputs, second.labels)


class _Stacked(StackedModels):
    def __init__(self, forward: Forward, parameters: Tensor, count: int) -> None:
        self._forward = forward
        weights = forward.named(parameters).values()
        self.parameters = [weight.repeat(count, *[1] * weight.ndim) for weight in weights]


class StackedPerceptrons(_Stacked):
    """No datum affects another, so the padding needs only a weight of zero."""

    def gradients(self, samples: Samples, sizes: np.ndarray) -> list[Tensor]:
        forward, count = self._forward, len(sizes)
        weights = dict(zip(forward.trained, self.parameters, strict=True))
        # Autograd follows only what lies between two linear layers. Their own slopes are products.
        passed, values = [], samples.inputs.unflatten(1, forward.shape)
        with torch.enable_grad():
            for name, layer in forward.module.named_children():
                if not isinstance(layer, nn.Linear):
                    values = layer(values)
                    continue
                given = values.detach().reshape(count, -1, values.shape[-1])
                output = _linear(given, weights[f"{name}.weight"], weights.get(f"{name}.bias"))
                output = output.view(*values.shape[:-1], -1).requires_grad_()
                passed.append((name, values, given, output))
                values = output
            values = forward.objective.losses(values, samples.labels)
        found = {name: room[:count] for name, room in self._room.items()}
        slope = self.shares(sizes, values)
        for name, entered, given, output in reversed(passed):
            (slope,) = torch.autograd.grad(values, output, slope.view_as(values))
            slope, values = slope.reshape(count, -1, output.shape[-1]), entered
            torch.bmm(slope.mT, given, out=found[f"{name}.weight"])
            if (bias := found.get(f"{name}.bias")) is not None:
                torch.sum(slope, 1, out=bias)
            if entered.requires_grad:
                slope = slope.bmm(weights[f"{name}.weight"])
        return list(found.values())

    @cached_property
    def _room(self) -> dict[str, Tensor]:
        """For every step's gradients, since new memory is slow to fill."""
        return dict(zip(self._forward.trained, map(torch.empty_like, self.parameters), strict=True))


def _linear(given: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """BLAS is faster with the weights on the left, and the product is small to turn over."""
    product = weight.bmm(given.mT).mT
    return (
        product.contiguous()
        if bias is None
        else torch.add(product, bias[:, None], out=product.new_empty(product.shape))
    )


class StackedModules(_Stacked):
    """Padding might affect the other data of its batch, so a short batch is done again alone."""

    @torch.enable_grad()
    def gradients(self, samples: Samples, sizes: np.ndarray) -> list[Tensor]:
        loss, names = self._forward.loss, self._forward.trained
        inputs, labels = (
            t.unflatten(0, (len(sizes), -1)) for t in (samples.inputs, samples.labels)
        )
        leaves = [stacked.detach().requires_grad_() for stacked in self.parameters]
        total = vmap(loss)(dict(zip(names, leaves, strict=True)), inputs, labels).sum()
        found = [
            g.clone(memory_format=torch.contiguous_format)
            for g in torch.autograd.grad(total, leaves, materialize_grads=True)
        ]
        for source in np.flatnonzero(sizes < sizes.max()):
            leaves = [stacked[source].detach().requires_grad_() for stacked in self.parameters]
            batch = (tensor[source, : sizes[source]] for tensor in (inputs, labels))
            alone = loss(dict(zip(names, leaves, strict=True)), *batch)
            parts = torch.autograd.grad(alone, leaves, materialize_grads=True)
            for stacked, part in zip(found, parts, strict=True):
                stacked[source] = part
        return found
