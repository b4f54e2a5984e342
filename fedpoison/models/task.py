"""What a run is to learn."""

import math
from dataclasses import dataclass, replace

import torch

from fedpoison.data import Data
from fedpoison.errors import ConfigError
from fedpoison.models.base import Buffers, Learner, Model, Options
from fedpoison.models.modules.objective import Loss
from fedpoison.models.normalization import Normalization
from fedpoison.models.parameters import Parameters
from fedpoison.models.weights import Weights
from fedpoison.settings.plugins import blamed
from fedpoison.settings.plugins.holdings import seeded_for


@dataclass(frozen=True, kw_only=True)
class LearningTask:
    """A model on some data, from a start."""

    data: Data
    model: Model
    loss: Loss | None
    buffers: Buffers | None
    start: Parameters
    validation: int
    normalize: bool
    dtype: torch.dtype
    kept: frozenset[str] = frozenset()  # entries of the state dict that stay with each source

    @property
    def dim(self) -> int:
        """The length of a row."""
        if not self.kept:
            return self.model.parameter_count(self.data)
        return sum(map(math.prod, self.shapes.values()))

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each trained parameter, in a row's order."""
        return self.model.layout(self.data).without(self.kept).of_a_row

    @property
    def options(self) -> Options:
        """Unless a way with buffers is given, trained statistics stay and others are calibrated."""
        start, buffers = self.start if isinstance(self.start, Weights) else None, self.buffers
        if buffers is None:
            trained = self.model.has_trained_statistics(self.data, start)
            buffers = "frozen" if trained else "calibrated"
        return Options(loss=self.loss, buffers=buffers, start=start)

    def build(self, seed: int, device: torch.device) -> Learner:
        options = replace(self.options, normalization=self.normalization(seed), kept=self.kept)
        return self.model.build(self.data, seed, self.dtype, device, options)

    def normalization(self, seed: int) -> Normalization | None:
        """Nothing is learnt from the validation data."""
        if not self.normalize:
            return None
        with seeded_for([self.data], seed, "loading")(), blamed(self.data, "to load"):
            train = self.data.load(seed).train
        return Normalization.of(train.part(0, len(train) - self.validation), self.data.fields)

    def check_batch(self, size: int, why: str) -> None:
        """Refuse a batch that is too small for BatchNorm. `why` says where it comes from."""
        if size < self.model.least_batch(self.data, self.options):
            raise ConfigError(
                f"model {self.model.title!r} has BatchNorm, which cannot train on a batch of one, "
                f"but {why}. Give each source and batch two data or more, or use "
                "buffers = 'frozen', or GroupNorm"
            )
