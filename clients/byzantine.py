"""The client that speaks for all attackers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.view import Knowledge, View
from fedpoison.errors import ClientError
from fedpoison.gradients import Dense, Gradients, Repeated
from fedpoison.plugins import locate


@dataclass(frozen=True)
class Poisons:
    gradients: Gradients
    diagnostics: Mapping[str, float]


class ByzantineClient:
    """Shows an attack what it declared that it knows, and checks what it sends."""

    def __init__(
        self, attack: Attack, *, poisons: int, seed: int, facts: Mapping[Knowledge, Any]
    ) -> None:
        self.state: dict[str, Any] = {}
        self._attack, self._poisons, self._seed, self._facts = attack, poisons, seed, facts

    def reply(self, parameters: Tensor, round: int, honest: Gradients | None) -> Poisons:
        facts = {**self._facts, Knowledge.HONEST_GRADIENTS: honest}
        view = View(
            parameters=parameters,
            round=round,
            poisons=self._poisons,
            seed=self._seed,
            state=self.state,
            known={kind: fact for kind, fact in facts.items() if kind in self._attack.knows},
        )
        with self._blamed(round):
            gradients = self._as_rows(self._attack.gradients(view), parameters)
            return Poisons(gradients, {key: float(v) for key, v in view.diagnostics.items()})

    def _as_rows(self, sent: Any, parameters: Tensor) -> Gradients:
        shapes = [(len(parameters),), (self._poisons, len(parameters))]
        if not isinstance(sent, Tensor | np.ndarray) or tuple(sent.shape) not in shapes:
            found = f"shape {tuple(sent.shape)}" if hasattr(sent, "shape") else type(sent).__name__
            raise ClientError(
                f"it returned {found}, not a tensor of shape {shapes[0]} or {shapes[1]}"
            )
        rows = torch.as_tensor(sent).to(parameters)
        return Repeated(rows, self._poisons) if rows.ndim == 1 else Dense(rows)

    @contextmanager
    def _blamed(self, round: int) -> Iterator[None]:
        """Report a failure at the attack's own file and line."""
        try:
            yield
        except Exception as error:
            code = type(self._attack).gradients.__code__
            place = locate(error, code.co_filename, code.co_firstlineno)
            cause = error if isinstance(error, ClientError) else f"{type(error).__name__}: {error}"
            message = f"attack {self._attack.label()!r} failed in round {round} ({place}): {cause}"
            raise ClientError(message) from error
