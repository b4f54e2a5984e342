"""Warm rounds of a real run."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

import fedpoison as fp
from fedpoison.data import Arrays, FashionMNIST
from fedpoison.data.images import data_root
from fedpoison.rounds.federation import Federation
from fedpoison.rounds.loop import Training


class Run:
    """Each call plays the training loop's next round, and gives the step that it took."""

    def __init__(self, device: torch.device, warm: int = 10, **settings: Any) -> None:
        self.experiment = fp.Experiment(rounds=10**7, tolerance=0, **settings)
        self.federation = Federation(self.experiment.setup, device)
        self.server = self.federation.server
        self._training = Training(self.federation)
        self.before = self.server.parameters.clone()
        for _ in range(warm):
            self()

    def __call__(self) -> Tensor:
        self.before.copy_(self.server.parameters)
        self._training.play()
        return self.before - self.server.parameters

    def again(self) -> Tensor:
        """The last round once more, where rounds differ in their work."""
        self.server.parameters.copy_(self.before)
        self._training.history.pop()
        return self()

    @property
    def round(self) -> int:
        return len(self._training.history) - 1


@cache
def images(size: int = 60_000) -> FashionMNIST | Arrays:
    """Fashion-MNIST if it is at hand, else noise of its shape: nothing is downloaded."""
    if (data_root() / "FashionMNIST" / "raw").exists():
        return FashionMNIST(size=size)
    pixels = np.random.default_rng(0).random((size * 5 // 4, 1, 28, 28), np.float32)
    return Arrays(inputs=pixels, labels=np.arange(len(pixels)) % 10)
