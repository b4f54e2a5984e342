"""The networks that ship with fedpoison."""

from functools import partial
from itertools import pairwise
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from fedpoison.data import Data
from fedpoison.errors import ConfigError
from fedpoison.models.modules import outline
from fedpoison.models.modules.calling import Calling
from fedpoison.models.modules.network import Network
from fedpoison.models.modules.objective import Loss
from fedpoison.settings import PositiveCount, Word

_GROUPS = 2


class _BuiltIn(Network):
    takes_many_labels = takes_many_inputs = False
    _reads_tokens: ClassVar[bool] = False

    def _trial(self, data: Data) -> outline.Outline:
        with torch.device("meta"):  # takes no memory, however wide it is
            module = self.module(data)
        outputs = torch.zeros(outline.TRIED, *data.label_shape, data.outputs)
        calling = Calling(data.fields, keeps_kinds=self._reads_tokens)
        return outline.declared(module, outputs, calling, needs_two=False)

    def differentiates_inputs(self, data: Data, loss: Loss | None = None) -> bool:
        return not self._reads_tokens and (not loss or super().differentiates_inputs(data, loss))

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
    """torchvision's ResNet-18, with a 3 × 3 stem and no first pooling, as for small images.

    With `norm = "group"`, GroupNorm in two groups takes BatchNorm's place (Hsieh et al., 2020).
    """

    name = "resnet-18"
    norm: Annotated[Literal["batch", "group"], Word] = "batch"

    def module(self, data: Data) -> nn.Module:
        from torchvision.models import resnet18  # slow to import

        norm = partial(nn.GroupNorm, _GROUPS) if self.norm == "group" else nn.BatchNorm2d
        network = resnet18(num_classes=data.outputs, norm_layer=norm)
        network.conv1 = nn.Conv2d(self._image(data, 9)[0], 64, 3, padding=1, bias=False)
        network.maxpool = nn.Identity()
        return network


class CharLSTM(_BuiltIn):
    """For text: an `embedding` of each token, an LSTM of `width` units, and scores for the next."""

    name = "char-lstm"
    takes_many_labels = _reads_tokens = True
    default_optimizer = ("sgd", 2.0)
    width: PositiveCount = 128
    embedding: PositiveCount = 32

    def module(self, data: Data) -> nn.Module:
        labelled = data.classes and len(data.shape) == 1 and data.label_shape == data.shape
        if not (data.token_count and labelled):
            raise ConfigError(
                f"model {self.title!r} needs token ids with a label for each, as shakespeare has, "
                f"and data {data.title!r} are not such"
            )
        return _Recurrent(data.token_count, self.embedding, self.width, data.outputs)


class _Recurrent(nn.Module):
    def __init__(self, tokens: int, embedding: int, width: int, outputs: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(tokens, embedding)
        self.lstm = nn.LSTM(embedding, width, batch_first=True)
        self.scores = nn.Linear(width, outputs)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.scores(self.lstm(self.embedding(tokens))[0])
