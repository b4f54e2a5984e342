"""A module that a source trains in place."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.models.base import LocalModel
from fedpoison.models.modules.anatomy import SentBuffers
from fedpoison.models.modules.forward import Forward


class LocalModule(LocalModel):
    """Sources use it in turn. `chunk` is the most data in a pass, if a batch may be split."""

    def __init__(self, forward: Forward, sent: SentBuffers | None, chunk: int | None) -> None:
        self._forward, self._sent, self._chunk = forward, sent, chunk
        self._first = {name: buffer.clone() for name, buffer in forward.module.named_buffers()}
        self.parameters = list(forward.trained.values())

    @torch.no_grad()
    def reset(self, parameters: Tensor, buffers: Mapping[str, Tensor]) -> None:
        """Buffers that are not given go back to their first values."""
        for parameter, given in zip(
            self.parameters, self._forward.named(parameters).values(), strict=True
        ):
            parameter.copy_(given)
        for name, buffer in self._forward.module.named_buffers():
            if name in self._first:
                given = buffers.get(name, self._first[name])
                buffer.resize_as_(given).copy_(given)

    @torch.enable_grad()
    def backward(self, samples: Samples) -> Tensor:
        for parameter in self.parameters:
            parameter.grad = None
        losses = []
        for part in samples.chunks(self._chunk):
            each = self._forward.objective.losses(self._forward(None, part.inputs), part.labels)
            (loss := each.sum() / len(samples)).backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def buffers(self) -> Tensor | None:
        return self._sent.flat(dict(self._forward.module.named_buffers())) if self._sent else None
