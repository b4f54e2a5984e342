"""Many sources' copies of a small module, which take each local step in one pass."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import vmap

from fedpoison.data import Samples
from fedpoison.models import layerwise
from fedpoison.models.base import StackedModels
from fedpoison.models.forward import Forward, exactly


def is_perceptron(module: nn.Module) -> bool:
    """Whether it is a plain stack of layers without convolutions."""
    return layerwise.suits(module) and not any(type(m) is nn.Conv2d for m in module.children())


class _Stacked(StackedModels):
    def __init__(self, forward: Forward, parameters: Tensor, count: int) -> None:
        self._forward = forward
        weights = forward.named(parameters).values()
        self.parameters = [weight.repeat(count, *[1] * weight.ndim) for weight in weights]


class StackedPerceptrons(_Stacked):
    """No datum affects another, so the padding needs only a weight of zero."""

    @torch.enable_grad()
    def gradients(self, samples: Samples, sizes: np.ndarray) -> list[Tensor]:
        forward = self._forward
        weights = dict(zip(forward.trained, self.parameters, strict=True))
        passed, values = [], samples.inputs.unflatten(1, forward.shape)
        for name, layer in forward.module.named_children():
            if not isinstance(layer, nn.Linear):
                values = layer(values)
                continue
            given = values.reshape(len(sizes), -1, values.shape[-1])
            output = given.bmm(weights[f"{name}.weight"].mT)
            if (bias := weights.get(f"{name}.bias")) is not None:
                output += bias[:, None]
            passed.append((name, given.detach(), output.requires_grad_()))
            values = output.view(*values.shape[:-1], -1)
        losses = forward.objective.losses(values, samples.labels)
        outputs = [output for *_, output in passed]
        slopes, found = torch.autograd.grad(losses, outputs, self.shares(sizes, losses)), {}
        for (name, given, _), slope in zip(passed, slopes, strict=True):
            found |= {f"{name}.weight": slope.mT.bmm(given), f"{name}.bias": slope.sum(1)}
        return [found[name] for name in weights]


class StackedModules(_Stacked):
    """Padding might affect the other data of its batch, so a short batch is done again alone."""

    @torch.enable_grad()
    def gradients(self, samples: Samples, sizes: np.ndarray) -> list[Tensor]:
        loss, names = self._forward.loss, self._forward.trained
        inputs, labels = (
            t.unflatten(0, (len(sizes), -1)) for t in (samples.inputs, samples.labels)
        )
        with exactly(inputs.device):
            leaves = [own.detach().requires_grad_() for own in self.parameters]
            total = vmap(loss)(dict(zip(names, leaves, strict=True)), inputs, labels).sum()
            found = [
                g.clone(memory_format=torch.contiguous_format)
                for g in torch.autograd.grad(total, leaves, materialize_grads=True)
            ]
            for source in np.flatnonzero(sizes < sizes.max()):
                leaves = [own[source].detach().requires_grad_() for own in self.parameters]
                batch = (tensor[source, : sizes[source]] for tensor in (inputs, labels))
                alone = loss(dict(zip(names, leaves, strict=True)), *batch)
                parts = torch.autograd.grad(alone, leaves, materialize_grads=True)
                for stacked, part in zip(found, parts, strict=True):
                    stacked[source] = part
        return found
