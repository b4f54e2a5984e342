"""What a trial of a network shows, before any training."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_leaves

from fedpoison.data import Data
from fedpoison.models.backward.passes import Footprint
from fedpoison.models.backward.traced import twice_differentiable
from fedpoison.models.base import Layout
from fedpoison.models.modules import anatomy, moving_buffers, scales
from fedpoison.models.modules.moving_buffers import Moving
from fedpoison.models.modules.objective import Objective, logits
from fedpoison.models.modules.scales import Scale
from fedpoison.support.streams import torch_stream

TRIED = 3  # data in a trial
_TRIED_TOKENS = 4


@dataclass(kw_only=True)
class Outline:
    """What checks must know of a module, so that they need not build it again."""

    parameters: int
    layout: Layout
    has_batch_norm: bool
    has_statistics: bool
    outputs: Any  # for TRIED inputs
    takes_integers: bool
    needs_two: bool  # whether training fails on a batch of one
    overwrites: bool = False  # whether it changes its inputs in place
    scale: Scale = "scores"
    training_scale: Scale = "scores"  # some modules add a softmax only in eval mode
    moving: Moving = field(default_factory=Moving)
    signature: list[object] | None = None  # of the module that was tried
    differentiates_inputs: bool | None = None  # once it has been tried
    footprint: Footprint | None = None  # once it has been measured


def declared(module: nn.Module, outputs: Any, *, integers: bool, needs_two: bool) -> Outline:
    """The outline of a module whose outputs are known without a trial."""
    return Outline(
        parameters=sum(p.numel() for p in module.parameters() if p.requires_grad),
        layout=anatomy.layout_of(module),
        has_batch_norm=any(isinstance(layer, _BatchNorm) for layer in module.modules()),
        has_statistics=anatomy.holds_statistics(anatomy.tensors_of(module)),
        outputs=outputs,
        takes_integers=integers,
        needs_two=needs_two,
    )


@torch.no_grad()
def tried(module: nn.Module, data: Data) -> Outline:
    """Integer inputs become floats, unless the module refuses those."""
    signature = anatomy.signature(module)
    module, inputs = module.float().cpu().eval(), torch.zeros(TRIED, *data.shape)
    try:
        outputs = logits(module(inputs))
    except (RuntimeError, TypeError, IndexError, ValueError, AssertionError):
        if not data.integer_inputs:
            raise
        outputs = logits(module(inputs := inputs.long()))
    overwrites, integers = inputs._version > 0, not inputs.is_floating_point()
    found = declared(module, outputs, integers=integers, needs_two=_needs_two(module, inputs[:1]))
    some = made_up(data).to(inputs.dtype).unflatten(1, data.shape)
    others = (some + 1) % min(data.token_count or 1, _TRIED_TOKENS) if integers else 50 - 100 * some
    moving = moving_buffers.found(module, some, others)
    scale = _scale(module, some, data)
    training_scale = scale if scale == "scores" else _scale(module.train(), some, data)
    module.eval()
    return replace(
        found,
        overwrites=overwrites,
        scale=scale,
        training_scale=training_scale,
        moving=moving,
        signature=signature,
    )


def made_up(data: Data) -> Tensor:
    """Four flat inputs of the data's kind."""
    inputs = torch.rand(4, data.width, generator=torch_stream(0, "trial"))
    return (inputs * min(data.token_count, _TRIED_TOKENS)).floor() if data.token_count else inputs


@torch.enable_grad()
def _scale(module: nn.Module, inputs: Tensor, data: Data) -> Scale:
    if data.classes:
        buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
        with suppress(RuntimeError, TypeError, IndexError, ValueError):  # a later check says why
            outputs = logits(functional_call(module, buffers, inputs.clone()))
            return scales.of_outputs(Objective.of(data, None).by_label(outputs, len(inputs)))
    return "scores"


def _needs_two(module: nn.Module, one: Tensor) -> bool:
    """Whether a BatchNorm layer would get a single value for each channel."""
    sizes: list[int] = []
    layers = [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]
    hooks = [
        layer.register_forward_pre_hook(lambda _, given: sizes.append(given[0][:, 0].numel()))
        for layer in layers
    ]
    try:
        if layers:
            module(one)
    except (RuntimeError, ValueError, IndexError):  # as when it has no running statistics
        return True
    finally:
        for hook in hooks:
            hook.remove()
    return 1 in sizes


def differentiates_inputs(module: nn.Module, data: Data, objective: Objective | None) -> bool:
    """Whether its gradient has a derivative in the inputs, which it would lose by `x.long()`."""
    inputs = torch.zeros(TRIED, *data.shape, requires_grad=True)
    trained = [
        parameter
        for parameter in module.float().cpu().eval().parameters()
        if parameter.requires_grad
    ]
    with twice_differentiable(inputs.device), suppress(RuntimeError):
        outputs = logits(module(inputs.clone()))
        if objective:
            outputs = objective.losses(outputs, torch.zeros(TRIED, *data.label_shape))
        loss = [leaf.square().sum() for leaf in tree_leaves(outputs) if torch.is_tensor(leaf)]
        slopes = torch.autograd.grad(loss, trained, create_graph=True, materialize_grads=True)
        torch.autograd.grad(
            [slope.to_dense().sum() for slope in slopes if slope.requires_grad], inputs
        )
        return True
    return False
