"""Neural networks: three that ship, and any torch.nn.Module of a user's."""

from abc import abstractmethod
from copy import deepcopy
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedpoison.data import Data, Task
from fedpoison.errors import ConfigError
from fedpoison.models.base import Learner, Model
from fedpoison.models.module_learner import ModuleLearner
from fedpoison.settings import PositiveCount
from fedpoison.settings.plugins import explained
from fedpoison.support.streams import seeded


class _Outline(NamedTuple):
    parameters: int
    has_batch_norm: bool


class Network(Model):
    """Subclass it and write `module`, for a network that depends on the data's shape.

    The loss is cross-entropy of the module's scores, or half the squared error in a regression.
    """

    tasks = tuple(Task)

    @abstractmethod
    def module(self, data: Data) -> nn.Module:
        """A new module from (n, *data.shape) inputs to (n, data.outputs) scores."""

    def parameter_count(self, data: Data) -> int:
        if not (count := self._outline(data).parameters):
            raise ConfigError(f"model {self.title!r} has no parameter to train")
        return count

    def has_batch_norm(self, data: Data) -> bool:
        """Whether the server must take its statistics from data."""
        return self._outline(data).has_batch_norm

    def stored_numbers(self, data: Data, dtype: torch.dtype, per_datum_rows: int) -> int:
        return data.count * data.width + 2 * per_datum_rows * self.parameter_count(data)

    def build(self, data: Data, seed: int, dtype: torch.dtype, device: torch.device) -> Learner:
        with seeded(seed, "model"):
            return ModuleLearner(self.module(data), data, seed, dtype, device)

    def _sketch(self, data: Data) -> nn.Module:
        """A module that has been tried on the data's shape."""
        module = self.module(data).float().cpu().eval()
        shape = tuple(module(torch.zeros(2, *data.shape)).reshape(2, -1).shape)
        if shape[1] not in (data.outputs, data.classes):
            raise ValueError(f"it gives {shape[1]} scores for an input, not {data.outputs}")
        return module

    def _outline(self, data: Data) -> _Outline:
        if (key := (data.shape, data.outputs)) not in self._outlines:
            with explained(f"model {self.title!r}", self.code), seeded(0, "trial"):
                module = self._sketch(data)
            self._outlines[key] = _Outline(
                sum(p.numel() for p in module.parameters() if p.requires_grad),
                any(isinstance(layer, _BatchNorm) for layer in module.modules()),
            )
        return self._outlines[key]

    @cached_property
    def _outlines(self) -> dict[Any, _Outline]:
        return {}


class _BuiltIn(Network):
    def _sketch(self, data: Data) -> nn.Module:
        with torch.device("meta"):  # takes no memory, however wide it is
            return self.module(data)

    def _image(self, data: Data, least: int) -> tuple[int, ...]:
        if len(data.shape) != 3 or min(data.shape[1:]) < least:
            raise ConfigError(
                f"model {self.title!r} needs images (channels, height, width) of at least {least} "
                f"× {least}, but data {data.title!r} has inputs of shape {data.shape}"
            )
        return data.shape


class MLP(_BuiltIn):
    """A perceptron with `depth` hidden layers of `width` ReLUs."""

    name = "mlp"
    width: PositiveCount = 100
    depth: Annotated[PositiveCount, Field(le=1000)] = 1

    def module(self, data: Data) -> nn.Module:
        widths = pairwise([data.width, *[self.width] * self.depth])
        hidden = [layer for pair in widths for layer in (nn.Linear(*pair), nn.ReLU())]
        return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(self.width, data.outputs))


class CNN(_BuiltIn):
    """Two 5 × 5 convolutions, of 20 and 50 channels, each pooled; then `width` ReLUs."""

    name = "cnn"
    width: PositiveCount = 500

    def module(self, data: Data) -> nn.Module:
        channels, height, breadth = self._image(data, 16)
        pixels = (height // 4 - 3) * (breadth // 4 - 3)
        return nn.Sequential(
            *(nn.Conv2d(channels, 20, 5), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(50 * pixels, self.width), nn.ReLU()),
            nn.Linear(self.width, data.outputs),
        )


class ResNet18(_BuiltIn):
    """torchvision's ResNet-18, with a 3 × 3 stem and no first pooling, as for small images."""

    name = "resnet-18"

    def module(self, data: Data) -> nn.Module:
        from torchvision.models import resnet18  # slow to import

        network = resnet18(num_classes=data.outputs)
        network.conv1 = nn.Conv2d(self._image(data, 9)[0], 64, 3, padding=1, bias=False)
        network.maxpool = nn.Identity()
        return network


class _Adopted(Network):
    """A module, whose weights every seed starts from, or a class or function that makes one."""

    unshown = ("source",)
    source: Any
    options: dict[str, Any]

    @classmethod
    def adopt(cls, source: Any, parameters: dict[str, Any]) -> Model | None:
        if parameters and isinstance(source, nn.Module):
            raise ConfigError(f"a module object takes no keys, such as {next(iter(parameters))!r}")
        return cls(source=source, options=parameters) if callable(source) else None

    @property
    def title(self) -> str:
        return self.code.__name__

    @property
    def code(self) -> Any:
        return type(self.source) if isinstance(self.source, nn.Module) else self.source

    def module(self, data: Data) -> nn.Module:
        if isinstance(self.source, nn.Module):
            return deepcopy(self.source)
        made = self.source(**self.options)
        if not isinstance(made, nn.Module):
            raise TypeError(f"it gave {type(made).__name__}, not a torch.nn.Module")
        return made
