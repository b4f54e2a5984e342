"""The steps of local training: model by model, or for many stacked models at once."""

from collections.abc import Container, Iterator, Mapping, Sequence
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


def descend_together(
    local: Local, models: StackedModels, rate: float, batches: Iterator[Batch]
) -> Tensor:
    """Gives their (m, d) updates. A padded batch of fewer sources is that of the first ones.

    The optimizer is elementwise, so one serves them all.
    """
    whole = [stacked.detach() for stacked in models.parameters]
    starts = [stacked[0].clone() for stacked in whole]
    optimizer = local.optimizer.build(
        models.parameters, rate, fused=backend(whole[0]).fuses_optimizers
    )
    for batch in batches:
        sizes = np.asarray(batch.sizes)
        if (count := len(sizes)) < len(models.parameters[0]):  # the others have finished
            for stacked in models.parameters:
                stacked.data, state = stacked[:count], optimizer.state[stacked]
                state |= {k: v[:count] for k, v in state.items() if torch.is_tensor(v) and v.ndim}
        gradients = models.gradients(batch.samples, sizes)
        for stacked, gradient, start in zip(models.parameters, gradients, starts, strict=True):
            if local.proximal:
                gradient.add_(stacked - start, alpha=local.proximal)
            stacked.grad = gradient
        if local.clip:
            _clip(gradients, local.clip)
        optimizer.step()
        for stacked in models.parameters:
            stacked.grad = None
    updates = zip(starts, whole, strict=True)
    return torch.cat([torch.sub(a, b, out=b).view(len(b), -1) for a, b in updates], dim=1)


def _clip(gradients: Sequence[Tensor], longest: float) -> None:
    rows = [gradient.view(len(gradient), -1) for gradient in gradients]
    norms = torch.stack([part.norm(dim=1) for part in rows]).norm(dim=0)
    for part in rows:
        part.mul_((longest / (norms[:, None] + _CLIP_FLOOR)).clamp_(max=1))


def descend(
    local: Local,
    models: Mapping[int, LocalModel],
    start: Tensor,
    rate: float,
    batches: Iterator[Batch],
    tampering: Tampering,
) -> None:
    """Moves each source's model by an optimizer of its own. Several go in step.

    Tampering is shown all the models. One whose steps are over has a zero gradient, and stays.
    """
    optimizers = {s: local.optimizer.build(model.parameters, rate) for s, model in models.items()}
    for batch in batches:
        shares = batch.shares(tampering.data(batch) if tampering.data else batch.samples)
        closures = {s: partial(_gradient, local, models[s], start, shares[s]) for s in shares}
        if tampering.gradients:
            for closure in closures.values():
                closure()
            slopes = [
                _flat(_gradients(model)) if source in shares else torch.zeros_like(start)
                for source, model in models.items()
            ]
            followed = tampering.gradients(_places(models), torch.stack(slopes))
            for parameter, part in _paired(models, followed, shares):
                parameter.grad = part
        for source, closure in closures.items():
            optimizers[source].step(None if tampering.gradients else closure)  # type: ignore[arg-type]
        if tampering.parameters:
            for parameter, part in _paired(models, tampering.parameters(_places(models)), shares):
                parameter.detach().copy_(part)


def _places(models: Mapping[int, LocalModel]) -> Tensor:
    return torch.stack([_flat(model.parameters) for model in models.values()])


def _paired(
    models: Mapping[int, LocalModel], rows: Tensor, active: Container[int]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each parameter of the active sources, with its part of their rows."""
    for (source, model), row in zip(models.items(), rows, strict=True):
        if source in active:
            yield from zip(model.parameters, parts_of(row, model), strict=True)


def _gradient(local: Local, model: LocalModel, start: Tensor, samples: Samples) -> Tensor:
    """Of the loss plus μ/2·‖w − start‖², and then clipped."""
    loss, mu = model.backward(samples), local.proximal
    if mu:
        parts = zip(model.parameters, _gradients(model), parts_of(start, model), strict=True)
        for parameter, gradient, anchor in parts:
            drift = parameter.detach() - anchor
            parameter.grad = gradient.add(drift, alpha=mu)
            loss = loss + mu / 2 * drift.square().sum()
    if local.clip:
        torch.nn.utils.clip_grad_norm_(model.parameters, local.clip)
    return loss


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def parts_of(vector: Tensor, model: LocalModel) -> list[Tensor]:
    """Views of a flat vector, in the shapes of the model's parameters."""
    parts = vector.split([parameter.numel() for parameter in model.parameters])
    return [part.view_as(own) for part, own in zip(parts, model.parameters, strict=True)]


def _gradients(model: LocalModel) -> list[Tensor]:
    return [torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in model.parameters]
