"""Random changes to the images of a training batch."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from fedpoison.data import Data, Samples
from fedpoison.data.pictures import planes, planes_shape
from fedpoison.errors import ConfigError
from fedpoison.settings import Component, PositiveCount, chain_of, spelling
from fedpoison.support.streams import numpy_stream

Draw = Callable[[int], Tensor]
"""For each image, one of so many integers."""

_MIXER = -7046029254386353131  # odd, with evenly spread bits: 2⁶⁴ over the golden ratio


def optional_augment(spec: Any) -> "Augment | None":
    """From a key's value, which may be None or "none"."""
    absent = spec is None or (isinstance(spec, str) and spelling(spec) == "none")
    return None if absent else Augment.resolve(spec)


class Augment(Component):
    """One link of a chain such as "crop+flip"."""

    kind = "augment"
    wraps = "then"
    then: Annotated["Augment | None", BeforeValidator(optional_augment)] = None

    @abstractmethod
    def changed(self, images: Tensor, black: Tensor, draw: Draw) -> Tensor:
        """Of (n, channels, height, width) images. `black` is (channels, 1, 1)."""

    def check(self, data: Data) -> None:
        """Raise a ConfigError unless these are images with one label each."""
        if not 2 <= len(shape := data.fields[0].shape) <= 3:
            raise ConfigError(f"augment needs images, but data {data.title!r} have shape {shape}")
        if data.label_shape:
            raise ConfigError(
                f"augment would move the pixels of {data.title!r}, and not their labels of shape "
                f"{data.label_shape}: give a Dataset with a random transform of both"
            )


class Crop(Augment):
    """Pad each side with `padding` black pixels, and cut an image of the old size out of that."""

    name = "crop"
    padding: Annotated[PositiveCount, Field(le=256)] = 4

    def changed(self, images: Tensor, black: Tensor, draw: Draw) -> Tensor:
        (count, channels, height, width), margin = images.shape, self.padding
        padded = black.expand(count, channels, height + 2 * margin, width + 2 * margin).clone()
        padded[..., margin:-margin, margin:-margin] = images
        windows, choices = padded.unfold(2, height, 1).unfold(3, width, 1), 2 * margin + 1
        return windows[torch.arange(count, device=images.device), :, draw(choices), draw(choices)]


class Flip(Augment):
    """Mirror half of the images from left to right."""

    name = "flip"

    def changed(self, images: Tensor, black: Tensor, draw: Draw) -> Tensor:
        return torch.where(draw(2).bool()[:, None, None, None], images.flip(-1), images)


class Augmenter:
    """An image's lots follow from the seed, the step and its own pixels.

    So they do not depend on which other data, or sources, are trained beside it.
    """

    def __init__(self, augment: Augment, data: Data, zeros: Tensor, seed: int) -> None:
        """`zeros` is a (1, k) row of raw zeros, as the model takes it."""
        self._links, self._field, self._seed = chain_of(augment), data.fields[0], seed
        self._shape = (-1, *(1, *planes_shape(self._field.shape))[-3:])
        self._black = planes(self._field.of(zeros)).reshape(self._shape)[0, :, :1, :1]
        weights = numpy_stream(seed, "augment").integers(2**30, size=self._field.columns.stop)
        self._weights = torch.from_numpy(2 * weights + 1).to(zeros.device, torch.int32)

    def __call__(self, samples: Samples, round: int, step: int) -> Samples:
        if not len(samples):
            return samples
        inputs = self._field.of(samples.inputs)
        bits = inputs.flatten(1).float().contiguous().view(torch.int32)
        lots = ((bits >> 8) * self._weights).sum(1) + ((round << 40) + (step << 16))

        def draw(choices: int) -> Tensor:
            lots.mul_(_MIXER).bitwise_xor_(lots >> 31).mul_(_MIXER)
            return (lots >> 33) % choices

        images = planes(inputs).reshape(self._shape)
        for link in self._links:
            images = link.changed(images, self._black, draw)
        planes(changed := torch.empty_like(inputs)).copy_(images.view(planes(inputs).shape))
        return Samples(self._field.put(samples.inputs, changed), samples.labels)
