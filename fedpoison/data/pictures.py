"""Flat inputs as images."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from fedpoison.data.base import Samples

_MOST_COLOURS = 4


def has_channels_last(shape: Sequence[int]) -> bool:
    """Whether it ends in (height, width, channels): with few channels, or a square image."""
    if len(shape) < 3 or shape[-3] in (1, 3):
        return False
    height, width, channels = shape[-3:]
    return channels < min(height, width) and (channels <= _MOST_COLOURS or height == width)


def planes_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """An input's shape, with its height and width last."""
    if not has_channels_last(shape):
        return tuple(shape)
    *rest, height, width, channels = shape
    return (*rest, channels, height, width)


def planes(inputs: Tensor) -> Tensor:
    """A view of (n, *shape) inputs, with their height and width last."""
    return inputs.movedim(-1, -3) if has_channels_last(inputs.shape[1:]) else inputs


def are_images(shape: Sequence[int]) -> bool:
    """Whether inputs of this shape are grey or colour pictures."""
    return len(shape) > 1 and planes_shape(shape)[:-2] in ((), (1,), (3,))


def pictures(samples: Samples, shape: Sequence[int]) -> np.ndarray:
    """(n, height, width, channels). Each image runs from 0 to 1, since poisons have any scale."""
    flat = np.nan_to_num(samples.inputs.double().numpy(), posinf=0, neginf=0)
    flat, spans = flat - flat.min(1, keepdims=True), np.ptp(flat, axis=1, keepdims=True)
    scaled = flat / np.where(spans > 0, spans, 1)
    if has_channels_last(shape):
        return scaled.reshape(len(flat), *shape)
    return scaled.reshape(len(flat), -1, *shape[-2:]).transpose(0, 2, 3, 1)
