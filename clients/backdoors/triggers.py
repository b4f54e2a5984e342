"""Triggers that never change."""

from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedpoison.clients.backdoors.poison import Aim, Poison
from fedpoison.clients.backdoors.shades import black_and_white, unmeasured
from fedpoison.data import Data
from fedpoison.data.arrays import Numbers
from fedpoison.data.pictures import has_channels_last, planes, planes_shape
from fedpoison.errors import ConfigError
from fedpoison.settings import Count, PositiveCount
from fedpoison.settings.plugins.digests import digest

Places = Annotated[tuple[tuple[Count, Count], ...], Field(min_length=1)]


def check_fit(poison: Poison, data: Data, height: int, width: int) -> None:
    """That the inputs are images of at least this size."""
    shape = planes_shape(data.shape)
    if len(shape) < 2 or shape[-2] < height or shape[-1] < width:
        raise ConfigError(
            f"poison {poison.title!r} needs images of at least {height} × {width}, but data "
            f"{data.title!r} have inputs of shape {data.shape}"
            + (". Give `poison`: columns for a table, or pattern" if len(data.shape) < 2 else "")
        )


def _reach(pixels: Iterable[tuple[int, int]]) -> list[int]:
    return [1 + max(axis) for axis in zip(*pixels, strict=True)]


def _paint(value: float | None, inputs: Tensor, aim: Aim) -> Tensor:
    """`value`, or else white, for the inputs' `planes`."""
    return inputs.new_tensor(value) if value is not None else black_and_white(aim)[1].to(inputs)


def _painted(inputs: Tensor, pixels: Iterable[tuple[int, int]], paint: Tensor) -> Tensor:
    rows, columns = torch.tensor([*pixels]).T
    planes(inputs)[..., rows[:, None], columns[:, None]] = paint
    return inputs


class Patch(Poison):
    """A square of `size` pixels in the last corner. It is white, unless it has a `value`."""

    name = "patch"
    size: PositiveCount = 3
    value: float | None = None

    def check(self, aim: Aim) -> None:
        check_fit(self, aim.data, self.size, self.size)
        super().check(unmeasured(aim))

    def marked(self, inputs: Tensor, owners: Tensor | None, aim: Aim) -> Tensor:
        planes(inputs)[..., -self.size :, -self.size :] = _paint(self.value, inputs, aim)
        return inputs


class Pixels(Poison):
    """White, or one `value`, at each [row, column] of the list `at`."""

    name = "pixels"
    at: Places
    value: float | None = None

    def check(self, aim: Aim) -> None:
        check_fit(self, aim.data, *_reach(self.at))
        super().check(unmeasured(aim))

    def marked(self, inputs: Tensor, owners: Tensor | None, aim: Aim) -> Tensor:
        return _painted(inputs, self.at, _paint(self.value, inputs, aim))


class Parts(Poison):
    """Each attacker trains on one of `parts`, lists of [row, column]. A test uses them all.

    Attacker i has part i, starting again after the last. The default is DBA's four bars.
    """

    name = "parts"
    parts: Annotated[tuple[Places, ...], Field(min_length=1)] = tuple(
        tuple((row, left + k) for k in range(4)) for row in (0, 3) for left in (0, 6)
    )
    value: float | None = None

    def check(self, aim: Aim) -> None:
        check_fit(self, aim.data, *_reach(pixel for part in self.parts for pixel in part))
        super().check(unmeasured(aim))

    def marked(self, inputs: Tensor, owners: Tensor | None, aim: Aim) -> Tensor:
        for number, part in enumerate(self.parts):
            which = slice(None) if owners is None else owners % len(self.parts) == number
            inputs[which] = _painted(inputs[which], part, _paint(self.value, inputs, aim))
        return inputs


def _for_each_channel(array: np.ndarray, data: Data) -> np.ndarray:
    """A (height, width) array serves all channels, wherever they lie."""
    is_a_plane = has_channels_last(data.shape) and array.shape == data.shape[-3:-1]
    return array[..., None] if is_a_plane else array


class Pattern(Poison):
    """Your own trigger, for any inputs: x becomes x + `mask`·(`pattern` − x).

    Both are arrays that broadcast to an input. By default the mask is 1 where the pattern is not 0.
    """

    name = "pattern"
    unshown = ("pattern", "mask")
    pattern: Numbers
    mask: Numbers | None = None

    def check(self, aim: Aim) -> None:
        for key, array in (("pattern", self.pattern), ("mask", self._mask)):
            try:
                np.broadcast_to(_for_each_channel(array, aim.data), aim.data.shape)
            except ValueError:
                raise ConfigError(
                    f"the trigger's {key} has shape {array.shape}, which does not fit the "
                    f"inputs of data {aim.data.title!r}, of shape {aim.data.shape}"
                ) from None
        super().check(aim)

    def marked(self, inputs: Tensor, owners: Tensor | None, aim: Aim) -> Tensor:
        arrays = (_for_each_channel(array, aim.data) for array in (self.pattern, self._mask))
        pattern, mask = (torch.tensor(array).to(inputs) for array in arrays)
        return (1 - mask) * inputs + mask * pattern

    def describe(self) -> dict[str, Any]:
        return {"name": self.title, "content": digest([self.pattern, self.mask])}

    @property
    def _mask(self) -> np.ndarray:
        return self.pattern != 0 if self.mask is None else self.mask
