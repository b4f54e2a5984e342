"""The steps of local training: model by model, or for many stacked models at once."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.data.local_data import Batch
from fedpoison.models.base import LocalModel, StackedModels
from fedpoison.support.backends import backend
from fedpoison.training.local import Local
from fedpoison.training.trainer import Tampering

_CLIP_FLOOR = 1e-6  # as in torch.nn.utils.clip_grad_norm_


@dataclass(frozen=True)
class Descent:
    """One round's steps for m sources. FedProx pulls each toward `anchor`, the global model."""

    local: Local
    rate: float
    anchor: Tensor
    start: Tensor | None  # (m, d), as is `correction`
    correction: Tensor | None

    def together(
        self, models: StackedModels, batches: Iterator[Batch], rows: Tensor, places: Tensor
    ) -> None:
        """Their updates go to these rows. A batch of fewer sources is that of the first ones.

        The optimizer is elementwise, so one serves them all.
        """
        local, whole = self.local, [stacked.detach() for stacked in models.parameters]
        starts = anchors = [stacked[0].clone() for stacked in whole]
        if self.start is not None:
            torch._foreach_copy_(whole, starts := _stacked_parts(self.start, whole))
        corrections = [] if self.correction is None else _stacked_parts(self.correction, whole)
        drifts = [*map(torch.empty_like, whole)] if local.proximal else []
        fused = backend(whole[0]).fuses_optimizers
        optimizer = local.optimizer.build(models.parameters, self.rate, fused=fused)
        for batch in batches:
            sizes = np.asarray(batch.sizes)
            if (count := len(sizes)) < len(models.parameters[0]):  # the others have finished
                _keep_first(count, models, optimizer)
            gradients = models.gradients(batch.samples, sizes)
            for stacked, gradient in zip(models.parameters, gradients, strict=True):
                stacked.grad = gradient
            for stacked, anchor, drift in zip(models.parameters, anchors, drifts, strict=False):
                assert stacked.grad is not None
                stacked.grad.add_(
                    torch.sub(stacked, anchor, out=drift[:count]), alpha=local.proximal
                )
            if local.clip:
                _clip(gradients, local.clip)
            for gradient, correction in zip(gradients, corrections, strict=False):
                gradient.add_(correction[:count])
            optimizer.step()
            for stacked in models.parameters:
                stacked.grad = None
        parts = rows.split([stacked[0].numel() for stacked in whole], dim=1)
        for part, start, end in zip(parts, starts, whole, strict=True):
            part.index_copy_(0, places, torch.sub(start, end, out=end).view(len(end), -1))

    def each(
        self, models: Mapping[int, LocalModel], batches: Iterator[Batch], tampering: Tampering
    ) -> None:
        """Moves each source's model by an optimizer of its own. Several go in step.

        Tampering is shown all the models. One whose steps are over has a zero gradient, and stays.
        """
        build, places = self.local.optimizer.build, {s: i for i, s in enumerate(models)}
        optimizers = {s: build(model.parameters, self.rate) for s, model in models.items()}
        for batch in batches:
            shares = dict(zip(batch.sources, batch.by_participant(), strict=True))
            closures = {s: partial(self._gradient, models[s], places[s], shares[s]) for s in shares}
            if tampering.gradients:
                for closure in closures.values():
                    closure()
                slopes = [
                    _flat(_gradients(model)) if source in shares else torch.zeros_like(self.anchor)
                    for source, model in models.items()
                ]
                followed = tampering.gradients(_places(models), torch.stack(slopes))
                for parameter, part in _paired(models, followed, shares):
                    parameter.grad = part
            for source, closure in closures.items():
                self.local.optimizer.step(
                    optimizers[source], None if tampering.gradients else closure
                )
            if tampering.parameters:
                moved = tampering.parameters(_places(models))
                for parameter, part in _paired(models, moved, shares):
                    parameter.detach().copy_(part)

    def _gradient(self, model: LocalModel, place: int, samples: Samples) -> Tensor:
        """Of the loss plus μ/2·‖w − anchor‖², clipped, and then corrected. Gives that loss."""
        loss, mu = model.backward(samples), self.local.proximal
        if mu:
            anchors = parts_of(self.anchor, model)
            drifts = [p.detach() - a for p, a in zip(model.parameters, anchors, strict=True)]
            _add_to_gradients(model, drifts, mu)
            loss = sum((mu / 2 * drift.square().sum() for drift in drifts), loss)
        if self.local.clip:
            torch.nn.utils.clip_grad_norm_(model.parameters, self.local.clip)
        if self.correction is not None:
            _add_to_gradients(model, parts_of(self.correction[place], model), 1)
            if self.local.optimizer.name == "lbfgs":  # the one that reads the loss
                loss = loss + self.correction[place] @ _flat(model.parameters)
        return loss


def _keep_first(count: int, models: StackedModels, optimizer: torch.optim.Optimizer) -> None:
    for stacked in models.parameters:
        stacked.data, state = stacked[:count], optimizer.state[stacked]
        state |= {k: v[:count] for k, v in state.items() if torch.is_tensor(v) and v.ndim}


def _stacked_parts(rows: Tensor, stacked: Sequence[Tensor]) -> list[Tensor]:
    parts = rows.split([tensor[0].numel() for tensor in stacked], dim=1)
    return [part.view(like.shape) for part, like in zip(parts, stacked, strict=True)]


def _clip(gradients: Sequence[Tensor], longest: float) -> None:
    rows = [gradient.view(len(gradient), -1) for gradient in gradients]
    norms = torch.stack([part.norm(dim=1) for part in rows]).norm(dim=0)
    for part in rows:
        part.mul_((longest / (norms[:, None] + _CLIP_FLOOR)).clamp_(max=1))


def _add_to_gradients(model: LocalModel, parts: Sequence[Tensor], factor: float) -> None:
    for parameter, gradient, part in zip(model.parameters, _gradients(model), parts, strict=True):
        parameter.grad = gradient.add(part, alpha=factor)


def _places(models: Mapping[int, LocalModel]) -> Tensor:
    return torch.stack([_flat(model.parameters) for model in models.values()])


def _paired(
    models: Mapping[int, LocalModel], rows: Tensor, active: Container[int]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each parameter of the active sources, with its part of their rows."""
    for (source, model), row in zip(models.items(), rows, strict=True):
        if source in active:
            yield from zip(model.parameters, parts_of(row, model), strict=True)


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def parts_of(vector: Tensor, model: LocalModel) -> list[Tensor]:
    """Views of a flat vector, in the shapes of the model's parameters."""
    parts = vector.split([parameter.numel() for parameter in model.parameters])
    return [part.view_as(like) for part, like in zip(parts, model.parameters, strict=True)]


def _gradients(model: LocalModel) -> list[Tensor]:
    return [torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in model.parameters]
