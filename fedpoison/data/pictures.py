"""Flat inputs as images."""

from collections.abc import Sequence

import numpy as np

from fedpoison.data.base import Samples


def are_images(shape: Sequence[int]) -> bool:
    """Whether inputs of this shape are grey or colour pictures."""
    return len(shape) > 1 and list(shape[:-2]) in ([], [1], [3])


def pictures(samples: Samples, shape: Sequence[int]) -> np.ndarray:
    """(n, height, width, channels). Each image runs from 0 to 1, since poisons have any scale."""
    flat = np.nan_to_num(samples.inputs.double().numpy(), posinf=0, neginf=0)
    flat, spans = flat - flat.min(1, keepdims=True), np.ptp(flat, axis=1, keepdims=True)
    scaled = flat / np.where(spans > 0, spans, 1)
    return scaled.reshape(len(flat), -1, *shape[-2:]).transpose(0, 2, 3, 1)
