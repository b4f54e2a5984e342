"""All that a simulation could tell its attackers. An attack is shown only what it declares."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fedpoison.clients.honest import Attendance
from fedpoison.clients.poison_data import PoisonData
from fedpoison.data import Data, Samples
from fedpoison.data.local_data import LocalData
from fedpoison.gradients import Gradients
from fedpoison.models import Model
from fedpoison.strategies import Context, Rule
from fedpoison.training.trainer import Trainer


@dataclass(frozen=True, kw_only=True)
class Scene:
    data: Data
    model: Model
    trainer: Trainer
    seed: int

    participants: Callable[[int], int]  # the honest ones in a round
    honest_ids: Callable[[int], np.ndarray]
    poisons: int
    per_source: bool
    attendance: Attendance
    data_level: bool
    poison_data: PoisonData
    own_data: Callable[[], Samples]
    hold: Callable[[Samples], LocalData]  # shares as many data as `own_data` among the attackers

    target: Tensor | None
    true_model: Tensor | None
    honest_at: Callable[[Tensor], Gradients]
    rule: Rule
    ridge: float
    context: Callable[[Tensor, int], Context]
