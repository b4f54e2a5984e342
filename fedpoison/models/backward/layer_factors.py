"""From the inputs of a parameter's calls and the gradients by their outputs, to its gradients."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedpoison.gradients import Dense, Gradients, Outer
from fedpoison.gradients.forms.features import Features
from fedpoison.gradients.forms.sums import Lookups, OuterSum
from fedpoison.models.backward.layer_calls import Call

Factors = tuple[Tensor, ...]
"""For n data: the (n, d) rows themselves, or a left and a right factor for each token."""


class Use(NamedTuple):
    """One call that takes a parameter."""

    call: Call
    inputs: Tensor  # (n, *call.input_shape)
    slopes: Tensor  # (n, *call.output_shape): the gradient of each datum's loss by the output


def of_bias(uses: Sequence[Use]) -> Factors:
    """The slopes, summed over tokens and calls."""
    slopes = _joined([_by_token(use) for use in uses])
    return (slopes[:, 0] if slopes.shape[1] == 1 else slopes.sum(1),)


def of_weight(uses: Sequence[Use], shape: torch.Size) -> Factors:
    """Written out if that is the smaller, as it is for most convolutions."""
    left, right = map(_joined, zip(*(_pair(use, shape) for use in uses), strict=True))
    tokens, width = right.shape[1:]
    if not tokens:
        return (right.new_zeros(len(right), shape.numel()),)
    if not left.is_floating_point():
        return (left, right) if tokens < shape[0] else (Lookups(left, right, shape[0]).dense(),)
    if tokens == 1 or 2 * tokens * (left.shape[2] + width) <= shape.numel():
        return left, right
    return ((left.mT @ right).flatten(1),)


def pieces(factors: Sequence[Factors], shapes: Sequence[torch.Size]) -> list[Gradients]:
    """A factor that two parameters share, as a weight and its bias do, is studied once."""
    known: dict[tuple[int, ...], Features] = {}
    ones = Features.ones(len(factors[0][-1]), like=factors[0][-1])

    def shared(matrix: Tensor) -> Features:
        key = (matrix.data_ptr(), *matrix.shape, *matrix.stride())
        if key not in known:
            known[key] = Features(matrix.contiguous(), fleeting=True)
        return known[key]

    def piece(factors: Factors, shape: torch.Size) -> Gradients:
        if len(factors) == 1:
            if len(shape) > 1:
                return Dense(factors[0])
            return Outer(ones, shared(factors[0]))
        left, right = factors
        if not left.is_floating_point():
            return Lookups(left, right, shape[0])
        if right.shape[1] > 1:
            return OuterSum(left, right, shape[0])
        return Outer(shared(left[:, 0]), shared(right[:, 0]))

    return [piece(*pair) for pair in zip(factors, shapes, strict=True)]


def _pair(use: Use, shape: torch.Size) -> Factors:
    slopes, inputs, options = _by_token(use), use.inputs, use.call.options
    if use.call.kind == "embedding":
        ids = inputs.reshape(len(inputs), -1).long()
        if (padding := options.get("padding_idx")) is not None:
            slopes = slopes.where(ids[:, :, None] != padding % shape[0], 0)
        return ids, slopes
    if use.call.kind == "convolution":
        options = {key: np.broadcast_to(value, 2).tolist() for key, value in options.items()}
        patches = functional.unfold(inputs.reshape(-1, *inputs.shape[-3:]), shape[2:], **options)
        inputs = patches.mT
    inputs = inputs.reshape(len(slopes), -1, inputs.shape[-1])
    return (inputs, slopes) if use.call.kind == "transposed" else (slopes, inputs)


def _by_token(use: Use) -> Tensor:
    """The slopes, (n, T, outputs)."""
    slopes = use.slopes.flatten(-2).mT if use.call.kind == "convolution" else use.slopes
    return slopes.reshape(len(slopes), -1, slopes.shape[-1])


def _joined(factors: Sequence[Tensor]) -> Tensor:
    """A parameter that is used twice has the tokens of both calls."""
    return torch.cat([*factors], dim=1) if len(factors) > 1 else factors[0]
