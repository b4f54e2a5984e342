"""The third part of a backdoor: what the attackers send of what they have trained."""

from abc import abstractmethod

import torch
from torch import Tensor

from fedpoison.clients.view import View
from fedpoison.gradients import Gradients
from fedpoison.settings import Component


class Sending(Component):
    """Subclass it and write `gradients`, from `view.own`.

    Examples:
        >>> class UnitLength(Sending):
        ...     def gradients(self, view):
        ...         return view.own.scaled(1 / view.own.norms())
    """

    kind = "sending"
    group = "sendings"

    @abstractmethod
    def gradients(self, view: View) -> Tensor | Gradients:
        """(d,), which every attacker sends, or (poisons, d)."""


class AsTrained(Sending):
    """Their rows as they are."""

    name = "as-trained"

    def gradients(self, view: View) -> Gradients:
        return view.own


class Replacement(Sending):
    """Their rows, scaled so that a plain mean makes the mean of their models the global one.

    That holds as far as the honest rows add up to nothing. Bagdasaryan et al., 2020.
    """

    name = "replacement"

    def gradients(self, view: View) -> Gradients:
        rows = view.participants + view.poisons
        return times(rows / (view.server_rate * view.poisons), view.own)


def times(factor: float, rows: Gradients) -> Gradients:
    """Every row, multiplied by one factor."""
    return rows.scaled(torch.full((len(rows),), factor, dtype=torch.float64, device=rows.device))
