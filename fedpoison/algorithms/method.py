"""How a run trains, at its sources and on its server."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from fedpoison.algorithms.base import Algorithm
from fedpoison.algorithms.parts import Number, Part
from fedpoison.data import Data
from fedpoison.models.base import Learner
from fedpoison.settings import chain_of
from fedpoison.strategies import Needs, Rule
from fedpoison.training.augment import Augment, Augmenter
from fedpoison.training.constraints import Constraint
from fedpoison.training.local import Local
from fedpoison.training.optimizer import Optimizer
from fedpoison.training.reply import LOSS
from fedpoison.training.send import Send, Sender
from fedpoison.training.trainer import GradientTrainer, Trainer
from fedpoison.training.updates import UpdateTrainer


@dataclass(frozen=True, kw_only=True)
class Method:
    """The algorithm with all of its settings. `rule` has its f."""

    algorithm: Algorithm
    local: Local | None
    local_steps: int
    local_lr: float
    momentum: float
    send: Send | None
    augment: Augment | None
    rule: Rule
    optimizer: Optimizer
    ridge: float
    constraint: Constraint | None
    rounds: int

    @property
    def parts(self) -> Mapping[str, Part]:
        """What a source sends beside its update, whatever the model."""
        asks = any(Needs.REPORTED in link.needs for link in chain_of(self.rule))
        return {**self.algorithm.parts, LOSS: Number()} if asks else self.algorithm.parts

    @property
    def sent_parts(self) -> list[str]:
        """Those that go through `send`, as the update does."""
        return [name for name, part in self.parts.items() if part.through_send]

    def sender(self, seed: int) -> Sender | None:
        is_needed = self.momentum or self.send
        return Sender(self.momentum, self.send, self.sent_parts, seed) if is_needed else None

    def trainer(self, learner: Learner, data: Data, batch: int | None, seed: int) -> Trainer:
        augmenter = None
        if self.augment:
            zeros = learner.features(torch.zeros(1, data.width))
            augmenter = Augmenter(self.augment, data, zeros, seed)
        if self.local:
            return UpdateTrainer(learner, augmenter, self.local, batch, self.rounds, seed)
        return GradientTrainer(learner, augmenter, self.local_steps, self.local_lr)
