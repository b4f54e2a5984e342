"""What a trial of a network shows, before any training."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_leaves

from fedpoison.data import Data
from fedpoison.models.backward.passes import Footprint
from fedpoison.models.backward.traced import twice_differentiable
from fedpoison.models.base import Layout
from fedpoison.models.modules import anatomy, calling, moving_buffers, scales
from fedpoison.models.modules.calling import Calling
from fedpoison.models.modules.loss_form import TRIED
from fedpoison.models.modules.moving_buffers import Moving
from fedpoison.models.modules.objective import Objective
from fedpoison.models.modules.scales import Scale

_LARGER = 100


@dataclass(kw_only=True)
class Outline:
    """What checks must know of a module, so that they need not build it again."""

    parameters: int
    layout: Layout
    has_batch_norm: bool
    has_statistics: bool
    outputs: Any  # for TRIED inputs
    calling: Calling
    needs_two: bool  # whether training fails on a batch of one
    scale: Scale = "scores"
    training_scale: Scale = "scores"  # some modules add a softmax only in eval mode
    moving: Moving = field(default_factory=Moving)
    signature: list[object] | None = None  # of the module that was tried
    differentiates_inputs: bool | None = None  # once it has been tried
    footprint: Footprint | None = None  # once it has been measured


def declared(module: nn.Module, outputs: Any, calling: Calling, *, needs_two: bool) -> Outline:
    """The outline of a module whose outputs are known without a trial."""
    return Outline(
        parameters=sum(p.numel() for p in module.parameters() if p.requires_grad),
        layout=anatomy.layout_of(module),
        has_batch_norm=any(isinstance(layer, _BatchNorm) for layer in module.modules()),
        has_statistics=anatomy.holds_statistics(anatomy.tensors_of(module)),
        outputs=outputs,
        calling=calling,
        needs_two=needs_two,
    )


@torch.no_grad()
def tried(module: nn.Module, data: Data) -> Outline:
    """On a few of the data."""
    anatomy.check_is_plain(module)
    signature, rows = anatomy.signature(module), data._examples.inputs.float()
    call, outputs = calling.found(module.float().cpu().eval(), data.fields, rows[:TRIED])
    rows = rows.long() if call.takes_integers else rows
    some, others = rows.chunk(2)
    passes = [partial(call, rows=part) for part in (some, _larger(others, call), others)]
    found = declared(module, outputs, call, needs_two=_needs_two(module, call, rows[:1]))
    moving = moving_buffers.found(module, passes[0], passes[1:])
    scale = _scale(module, call, some, data)
    training_scale = scale if scale == "scores" else _scale(module.train(), call, some, data)
    module.eval()
    return replace(
        found, scale=scale, training_scale=training_scale, moving=moving, signature=signature
    )


def _larger(rows: Tensor, call: Calling) -> Tensor:
    """So that a buffer which keeps the largest value that it has seen is sure to move."""
    for one in call.fields:
        if one.kind == "float" or not call.keeps_kinds:
            rows = one.put(rows, _LARGER * (0.5 - one.of(rows)))
    return rows


@torch.enable_grad()
def _scale(module: nn.Module, call: Calling, rows: Tensor, data: Data) -> Scale:
    if data.classes:
        buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
        with suppress(RuntimeError, TypeError, IndexError, ValueError):  # a later check says why
            outputs = call(module, buffers, rows)
            return scales.of_outputs(Objective.of(data, None).by_label(outputs, len(rows)))
    return "scores"


def _needs_two(module: nn.Module, call: Calling, one: Tensor) -> bool:
    """Whether a BatchNorm layer would get a single value for each channel."""
    sizes: list[int] = []
    layers = [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]
    hooks = [
        layer.register_forward_pre_hook(lambda _, given: sizes.append(given[0][:, 0].numel()))
        for layer in layers
    ]
    try:
        if layers:
            call(module, None, one)
    except (RuntimeError, ValueError, IndexError):  # as when it has no running statistics
        return True
    finally:
        for hook in hooks:
            hook.remove()
    return 1 in sizes


def differentiates_inputs(
    module: nn.Module, call: Calling, data: Data, objective: Objective | None
) -> bool:
    """Whether its gradient has a derivative in the inputs, which it would lose by `x.long()`."""
    examples = data._examples.part(0, TRIED).copy()
    inputs, labels = examples.inputs.float().requires_grad_(), examples.labels
    trained = [
        parameter
        for parameter in module.float().cpu().eval().parameters()
        if parameter.requires_grad
    ]
    with twice_differentiable(inputs.device), suppress(RuntimeError):
        outputs = call(module, None, inputs)
        if objective:
            outputs = objective.losses(outputs, labels.float())
        loss = [leaf.square().sum() for leaf in tree_leaves(outputs) if torch.is_tensor(leaf)]
        slopes = torch.autograd.grad(loss, trained, create_graph=True, materialize_grads=True)
        torch.autograd.grad(
            [slope.to_dense().sum() for slope in slopes if slope.requires_grad], inputs
        )
        return True
    return False
