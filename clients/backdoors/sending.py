"""The third part of a backdoor: what the attackers send of what they have trained."""

from abc import abstractmethod

import torch
from torch import Tensor

from fedpoison.clients.view import View
from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients
from fedpoison.settings import Component
from fedpoison.training.optimizer import Optimizer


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

    def check_server(self, optimizer: Optimizer) -> None:
        """Raise a ConfigError if it cannot work against a server that steps in this way."""


class AsTrained(Sending):
    """Their rows as they are."""

    name = "as-trained"

    def gradients(self, view: View) -> Gradients:
        return view.own


class Replacement(Sending):
    """Their rows and buffers, scaled so that a mean makes their models' mean the global model.

    That holds as far as the honest rows add up to nothing. Bagdasaryan et al., 2020.
    """

    name = "replacement"

    def gradients(self, view: View) -> Gradients:
        rows, weight, rate = view.own, view.weight, view.server_rate
        if not weight * rate:  # no row of theirs would move the model
            view.withhold()
            return rows
        view.scale_buffers(1 / weight)  # the server's rate is not applied to buffers
        return times(1 / (weight * rate), rows)

    def check_server(self, optimizer: Optimizer) -> None:
        bent = optimizer.options.get("nesterov") or optimizer.options.get("dampening")
        if optimizer.name != "sgd" or bent or optimizer.schedule.server_only:
            raise ConfigError(
                "replacement needs a server whose step is a known multiple of the aggregate, as "
                "that of SGD on a fixed schedule is. Choose the factor yourself, as in "
                "'backdoor(scale=10)'"
            )


def times(factor: float, rows: Gradients) -> Gradients:
    """Every row, multiplied by one factor."""
    return rows.scaled(torch.full((len(rows),), factor, dtype=torch.float64, device=rows.device))
