"""Many sources' gradients from one pass over all their data, for a plain stack of layers.

In these layers no datum affects another. So one backward pass gives the gradient by each layer's
output, and a source's gradient by the layer's weights needs only its own slice of that.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from fedpoison.models.modules.forward import Forward

_WEIGHTED = (nn.Linear, nn.Conv2d)
_PLAIN = (nn.Flatten, nn.MaxPool2d, nn.AvgPool2d, nn.ReLU, nn.LeakyReLU, nn.GELU, nn.Tanh)


def suits(forward: Forward) -> bool:
    """A user's loss might mix the data of a batch, so it is never given several batches at once."""
    if type(module := forward.module) is not nn.Sequential or forward.objective.loss is not None:
        return False
    parameters = [parameter for _, parameter in module.named_parameters(remove_duplicate=False)]
    return (
        all(map(_is_simple, module))
        and not _has_hooks(module)
        and len(set(module)) == len(module)
        and len(set(parameters)) == len(parameters)
        and all(parameter.requires_grad for parameter in parameters)
    )


def _has_hooks(layer: nn.Module) -> bool:
    forward = layer._forward_hooks | layer._forward_pre_hooks
    return bool(forward or layer._backward_hooks or layer._backward_pre_hooks)


def _is_simple(layer: nn.Module) -> bool:
    if _has_hooks(layer) or getattr(layer, "inplace", False):
        return False
    if type(layer) is nn.Conv2d:
        return layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    return type(layer) in (*_WEIGHTED, *_PLAIN) and getattr(layer, "start_dim", 1) > 0


class Passage(NamedTuple):
    """What entered a layer with weights, and the loss's gradient by what left it."""

    name: str
    layer: nn.Module
    given: Tensor
    slope: Tensor


@torch.enable_grad()
def passages(
    module: nn.Module,
    weights: Mapping[str, Tensor],
    inputs: Tensor,
    loss: Callable[[Tensor], Tensor],
    *,
    traced: bool = False,
) -> list[Passage]:
    """If `traced`, autograd can follow them back to the inputs."""
    passed, values = [], inputs
    for name, layer in module.named_children():
        if not isinstance(layer, _WEIGHTED):
            values = layer(values)
            continue
        weight, bias, given = weights[f"{name}.weight"], weights.get(f"{name}.bias"), values
        if isinstance(layer, nn.Conv2d):
            # Convolutions and pooling are several times faster with the channels last.
            given = given.to(memory_format=torch.channels_last)
            values = layer._conv_forward(given, weight.to(memory_format=torch.channels_last), bias)
        else:
            values = nn.functional.linear(given, weight, bias)
        passed.append((name, layer, given if traced else given.detach(), values.requires_grad_()))
    slopes = torch.autograd.grad(
        loss(values), [output for *_, output in passed], create_graph=traced
    )
    return [Passage(*passage[:3], slope) for passage, slope in zip(passed, slopes, strict=True)]


def fill(rows: Mapping[str, Tensor], passed: Sequence[Passage]) -> None:
    """`rows` has a (sources, …) tensor for each weight. The sources have equal shares of data."""
    for name, layer, given, slope in passed:
        by_weight, by_bias = rows[f"{name}.weight"], rows.get(f"{name}.bias")
        sources = len(by_weight)
        if isinstance(layer, nn.Conv2d):
            geometry = layer.stride, layer.padding, layer.dilation, layer.groups
            for row, x, dy in zip(
                by_weight, given.chunk(sources), slope.chunk(sources), strict=True
            ):
                row.copy_(conv2d_weight(x, row.shape, dy, *geometry))
            slope = slope.movedim(1, -1)
        slope = slope.reshape(sources, -1, slope.shape[-1])
        if isinstance(layer, nn.Linear):
            product = torch.mul if slope.shape[1] == 1 else torch.bmm
            product(slope.mT, given.reshape(sources, -1, given.shape[-1]), out=by_weight)
        if by_bias is not None:
            by_bias.copy_(slope.sum(1))
