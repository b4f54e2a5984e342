"""A module as a function of flat parameters and flat inputs."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from fedpoison.models.modules import anatomy
from fedpoison.models.modules.calling import Calling
from fedpoison.models.modules.objective import Objective
from fedpoison.support.placement import called_on
from fedpoison.support.streams import draws


class Forward:
    """With its way of `calling` and its `objective`. `shape` is that of its first input."""

    def __init__(self, module: nn.Module, calling: Calling, objective: Objective) -> None:
        self.module, self.calling, self.objective = module, calling, objective
        self.shape, self._may_name_devices = calling.fields[0].shape, anatomy.has_users_code(module)
        self.trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self._sizes = [parameter.numel() for parameter in self.trained.values()]

    def __call__(self, tensors: Mapping[str, Tensor] | None, inputs: Tensor) -> Any:
        """The logits, with these tensors in place of the module's own."""
        given = self.module, None if tensors is None else dict(tensors), inputs
        if not self._may_name_devices:
            return self.calling(*given)
        return called_on(inputs.device, self.calling, *given)

    def loss(
        self,
        weights: Mapping[str, Tensor],
        inputs: Tensor,
        labels: Tensor,
        watcher: AbstractContextManager[Any] | None = None,
    ) -> Tensor:
        """The mean over these data. The module's buffers stay as they are."""
        buffers = {name: buffer.clone() for name, buffer in self.module.named_buffers()}
        with watcher or nullcontext():
            outputs = self(buffers | dict(weights), inputs)
        return self.objective.losses(outputs, labels).mean()

    @torch.enable_grad()
    def confirms(self, found: Tensor, inputs: Tensor, labels: Tensor) -> bool:
        """Whether plain autograd gives this flat gradient, at the module's own parameters.

        A faster way can be misled by what a module does: by a hook, say, or by differentiating
        itself. So each is held to this once, on a few of the data.
        """
        leaves = {
            name: parameter.detach().clone().requires_grad_()
            for name, parameter in self.trained.items()
        }
        loss = self.loss(leaves, inputs, labels)
        parts = torch.autograd.grad(loss, [*leaves.values()], materialize_grads=True)
        expected = [part.to_dense() for part in parts]
        tolerance = torch.finfo(found.dtype).eps ** 0.5
        floor = tolerance * torch.stack([part.norm() for part in expected]).norm()
        pairs = zip(self.named(found).values(), expected, strict=True)
        return all(
            (ours - slope).norm() <= tolerance * (slope.norm() + floor) for ours, slope in pairs
        )

    def is_random(self, inputs: Tensor, labels: Tensor) -> bool:
        """Whether the module or the loss draws from a global generator, on these data."""
        return draws(lambda: self.loss(self.named(self.first()), inputs, labels), inputs.device)

    def first(self) -> Tensor:
        """The module's own trained parameters, flat."""
        return torch.cat([parameter.detach().flatten() for parameter in self.trained.values()])

    def named(self, parameters: Tensor) -> dict[str, Tensor]:
        """Views of (d,) or (n, d) parameters."""
        pieces = zip(self.trained.items(), parameters.split(self._sizes, -1), strict=True)
        return {
            name: piece.view((*piece.shape[:-1], *parameter.shape))
            for (name, parameter), piece in pieces
        }
