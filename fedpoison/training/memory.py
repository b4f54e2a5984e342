"""What the participants of one client keep from round to round."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

States = dict[int, dict[str, Any]]


class Memory:
    """`sources` is by each one's number as a participant, and `attacks` by group of attackers.

    Rows that were kept together stay one matrix for as long as the same sources come back.
    """

    def __init__(self, sources: States | None = None, attacks: States | None = None) -> None:
        self._sources, self.attacks = sources or {}, attacks or {}
        self._matrices: dict[str, tuple[np.ndarray, Tensor]] = {}

    def of(self, source: int) -> dict[str, Any]:
        return self._sources.setdefault(source, {})

    def recall(self, name: str, sources: np.ndarray, first: Tensor) -> Tensor:
        """What they last kept under a name, stacked. One that has kept nothing has `first`."""
        if self._holds(name, sources):
            return self._matrices[name][1]
        self._deal_out(name)
        return torch.stack([self.of(source).get(name, first) for source in sources.tolist()])

    def keep(self, name: str, sources: np.ndarray, rows: Tensor) -> None:
        if not self._holds(name, sources):
            self._deal_out(name)
        self._matrices[name] = sources, rows

    def state(self) -> dict[str, States]:
        """The arguments that make it again."""
        for name in list(self._matrices):
            self._deal_out(name)
        return {"sources": self._sources, "attacks": self.attacks}

    def of_attacks(self, part: str) -> dict[int, Any]:
        """One part of each group's state, where it has that."""
        return {group: state[part] for group, state in self.attacks.items() if part in state}

    def _holds(self, name: str, sources: np.ndarray) -> bool:
        held, _ = self._matrices.get(name, (None, None))
        return held is sources or (held is not None and np.array_equal(held, sources))

    def _deal_out(self, name: str) -> None:
        """As copies, since a view would keep its whole matrix alive."""
        if name in self._matrices:
            sources, rows = self._matrices.pop(name)
            for source, row in zip(sources.tolist(), rows, strict=True):
                self.of(source)[name] = row.clone()


def merged(states: Sequence[dict[str, States]]) -> dict[str, States]:
    """The states of several clients' memories, as that of one."""
    return {
        kind: {key: kept for state in states for key, kept in state[kind].items()}
        for kind in ("sources", "attacks")
    }


def dealt(sources: States, cohorts: Sequence[range], attackers: Iterable[int]) -> list[States]:
    """The other way: those of each cohort's honest sources, and last those of the attackers."""
    theirs = {int(number): sources[number] for number in attackers if number in sources}
    honest = {number: kept for number, kept in sources.items() if number not in theirs}
    return [*({n: kept for n, kept in honest.items() if n in cohort} for cohort in cohorts), theirs]
