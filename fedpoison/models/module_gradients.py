"""Many sources' gradients of one module, each by the fastest way that suits it."""

import zlib
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.func import grad, vmap
from torch.nn.modules.conv import _ConvNd

from fedpoison.data import Samples
from fedpoison.gradients import linalg
from fedpoison.models import layerwise
from fedpoison.models.forward import Forward
from fedpoison.support.streams import seeded

CHUNK = 1024  # data in one pass
_IMAGES = 128  # whose activations stay in a CPU's cache


class ModuleGradients:
    """`trial` holds four data of the right kind, and `whole` says that a batch is one pass."""

    def __init__(self, forward: Forward, trial: Samples, seed: int, *, whole: bool) -> None:
        self._forward, self._trial, self._seed, self._whole = forward, trial, seed, whole
        self._device, module = trial.inputs.device, forward.module
        self._layered = layerwise.suits(module)
        self._convolves = any(isinstance(layer, _ConvNd) for layer in module.modules())
        self._pass_size = _IMAGES if self._convolves else CHUNK

    def __call__(
        self, parameters: Tensor, samples: Samples, sizes: Sequence[int], step: int
    ) -> Tensor:
        equal = len(set(sizes)) == 1 and len(sizes) > 1
        least = 2 if self._convolves else 1  # for single images, vmap is the faster
        if equal and self._layered and parameters.ndim == 1 and least <= sizes[0] <= CHUNK:
            return self._by_layers(parameters, samples, sizes[0])
        if equal and self._pays_together(sizes[0]):
            return self._together(parameters, samples, sizes[0])
        rows = linalg.empty(parameters, len(sizes), parameters.shape[-1])
        groups = zip(samples.inputs.split([*sizes]), samples.labels.split([*sizes]), strict=True)
        for row, own, (inputs, labels) in zip(
            rows, parameters.expand_as(rows), groups, strict=True
        ):
            if self.is_random:
                # Dropout then depends on the step and the data, not on who shares the node.
                which = zlib.crc32(inputs[0].cpu().numpy().tobytes())
                with seeded(self._seed, "dropout", step, which, device=self._device):
                    self._alone(own, inputs, labels, row)
            else:
                self._alone(own, inputs, labels, row)
        return rows

    def _by_layers(self, parameters: Tensor, samples: Samples, size: int) -> Tensor:
        rows = linalg.empty(parameters, len(samples) // size, parameters.shape[-1])
        sources = max(1, (self._pass_size if self._device.type == "cpu" else 8 * CHUNK) // size)
        parts = (tensor.split(sources * size) for tensor in (samples.inputs, samples.labels))
        for some, inputs, labels in zip(rows.split(sources), *parts, strict=True):

            def loss(scores: Tensor, labels: Tensor = labels) -> Tensor:
                return self._forward.objective.losses(scores, labels).sum() / size

            shaped = inputs.unflatten(1, self._forward.shape)
            layerwise.fill(
                self._forward.named(some),
                self._forward.module,
                self._forward.named(parameters),
                shaped,
                loss,
            )
        return rows

    def _together(self, parameters: Tensor, samples: Samples, size: int) -> Tensor:
        shared = None if parameters.ndim == 1 else 0
        each = vmap(grad(self._loss), (shared, 0, 0), chunk_size=max(1, 8 * CHUNK // size))
        inputs, labels = (t.unflatten(0, (-1, size)) for t in (samples.inputs, samples.labels))
        parts = each(self._forward.named(parameters), inputs, labels).values()
        rows = linalg.empty(parameters, len(inputs), parameters.shape[-1])
        return torch.cat([part.reshape(len(inputs), -1) for part in parts], dim=1, out=rows)

    @torch.enable_grad()
    def _alone(self, parameters: Tensor, inputs: Tensor, labels: Tensor, row: Tensor) -> None:
        weights = {
            k: w.detach().requires_grad_() for k, w in self._forward.named(parameters).items()
        }
        size = len(labels) if self._whole else CHUNK
        for index, (x, y) in enumerate(zip(inputs.split(size), labels.split(size), strict=True)):
            loss = self._loss(weights, x, y) * (len(y) / len(labels))
            parts = torch.autograd.grad(loss, [*weights.values()], materialize_grads=True)
            for place, part in zip(self._forward.named(row).values(), parts, strict=True):
                place.add_(part) if index else place.copy_(part)

    def _loss(self, weights: dict[str, Tensor], inputs: Tensor, labels: Tensor) -> Tensor:
        forward = self._forward
        buffers = {name: buffer.clone() for name, buffer in forward.module.named_buffers()}
        return forward.objective.losses(forward(buffers | weights, inputs), labels).mean()

    def _pays_together(self, size: int) -> bool:
        """On a CPU, vmap turns convolutions into grouped ones, which are slower than a loop."""
        slow = self._device.type == "cpu" and self._convolves and size > 2
        return not slow and size <= CHUNK and self._can_vmap

    @cached_property
    def _can_vmap(self) -> bool:
        try:
            self._together(self._forward.first(), self._trial, 2)
        except (RuntimeError, ValueError):  # dropout, recurrent layers, or a branch on the data
            return False
        return True

    @cached_property
    def is_random(self) -> bool:
        with seeded(0, "trial", device=self._device) as generator:
            before = generator.get_state()
            self._loss(
                self._forward.named(self._forward.first()), self._trial.inputs, self._trial.labels
            )
            return not torch.equal(before, generator.get_state())
