"""What black and white are in the units of some images."""

from dataclasses import replace

import torch
from torch import Tensor

from fedpoison.clients.backdoors.poison import Aim
from fedpoison.data import Arrays, Data
from fedpoison.data.arrays import named
from fedpoison.data.images import Images
from fedpoison.data.lazy import Lazy
from fedpoison.data.pictures import planes

_KEY = "black_and_white"
_READ = 1024  # of data that are not in memory


def black_and_white(aim: Aim) -> Tensor:
    """The two values, each of which broadcasts to an image's `planes`.

    White is the brightest pixel, or 1 if all lie in [0, 1]. Black is 0, unless some are negative.
    """
    if isinstance(aim.data, Images):
        return torch.tensor([0.0, 1.0])
    if _KEY not in aim.state:
        aim.state[_KEY] = _measured(aim.data)
    return aim.state[_KEY]


def unmeasured(aim: Aim) -> Aim:
    """For a check, which is made before any data are read."""
    return replace(aim, state={_KEY: torch.tensor([0.0, 1.0])})


def _measured(data: Data) -> Tensor:
    ends = planes(_extremes(data).double())
    darkest, brightest = float(ends.min()), float(ends.max())
    if darkest >= 0:
        return ends.new_tensor([0.0, max(1.0, brightest)])
    # Centred images are often normalised channel by channel.
    return torch.stack([ends[0].amin((-2, -1), True), ends[1].amax((-2, -1), True)])


def _extremes(data: Data) -> Tensor:
    """Two images: each pixel's least value, and its greatest."""
    if isinstance(data, Arrays) and not isinstance(data, Lazy):
        (images,) = named(data.inputs).values()
        return torch.stack([torch.tensor(images.min(0)), torch.tensor(images.max(0))])
    inputs = data.draw(min(_READ, data.count), 0, "black and white").inputs
    return torch.stack([inputs.amin(0), inputs.amax(0)]).unflatten(1, data.shape)
