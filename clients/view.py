"""What an attack may read."""

from collections.abc import Mapping
from enum import Flag, auto
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fedpoison.errors import ClientError
from fedpoison.gradients import Gradients
from fedpoison.streams import torch_stream


class Knowledge(Flag):
    """What an attack declares that it knows. Combine them with `|`."""

    NOTHING = 0
    HONEST_GRADIENTS = auto()
    TRUE_MODEL = auto()


class View:
    """One round, as the attackers see it.

    `parameters` is their own copy of the model, `round` counts from 1, `poisons` is their number,
    and `state` is a dictionary that they keep from round to round.
    """

    def __init__(
        self,
        *,
        parameters: Tensor,
        round: int,
        poisons: int,
        seed: int,
        state: dict[str, Any],
        known: Mapping[Knowledge, Any],
    ) -> None:
        self.parameters = parameters.clone()
        self.round = round
        self.poisons = poisons
        self.state = state
        self.diagnostics: dict[str, float] = {}  # whatever is put here joins the run's history
        self._seed = seed
        self._known = known

    @cached_property
    def generator(self) -> torch.Generator:
        """The attackers' own CPU generator, seeded anew for each round."""
        return torch_stream(self._seed, "attack", self.round)

    @property
    def honest(self) -> Gradients:
        """This round's honest gradients."""
        return self._read(Knowledge.HONEST_GRADIENTS, "honest")

    @property
    def true_model(self) -> Tensor:
        """The coefficients behind synthetic data, cut to the model's size."""
        return self._read(Knowledge.TRUE_MODEL, "true_model").clone()

    def _read(self, knowledge: Knowledge, attribute: str) -> Any:
        if knowledge not in self._known:
            raise ClientError(f"view.{attribute} needs `knows = Knowledge.{knowledge.name}`")
        return self._known[knowledge]
