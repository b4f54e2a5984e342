"""The steps of local training: model by model, or for many models as the rows of one matrix."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.data.local_data import Batch
from fedpoison.models.base import LocalModel, StackedModels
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
    optimizer = local.optimizer.build(models.parameters, rate, fused=whole[0].is_cpu)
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
    models: Sequence[LocalModel],
    start: Tensor,
    rate: float,
    batches: Iterator[Batch],
    tampering: Tampering,
) -> None:
    """Moves each model by an optimizer of its own. Several go in step, on equal batches."""
    optimizers = [local.optimizer.build(model.parameters, rate) for model in models]
    for batch in batches:
        samples = tampering.data(batch.samples) if tampering.data else batch.samples
        shares = samples.chunks(len(samples) // len(models)) if models[1:] else [samples]
        closures = [
            partial(_gradient, local, model, start, share)
            for model, share in zip(models, shares, strict=True)
        ]
        if not tampering.gradients:
            for optimizer, closure in zip(optimizers, closures, strict=True):
                optimizer.step(closure)  # type: ignore[arg-type]
            continue
        for closure in closures:
            closure()
        places = torch.stack([_flat(model.parameters) for model in models])
        slopes = torch.stack([_flat(_gradients(model)) for model in models])
        followed = tampering.gradients(places, slopes)
        for model, optimizer, row in zip(models, optimizers, followed, strict=True):
            for parameter, part in zip(model.parameters, parts_of(row, model), strict=True):
                parameter.grad = part
            optimizer.step()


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
