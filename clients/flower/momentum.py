"""A Flower client mod that gives any ClientApp the sources' momentum."""

import torch
from flwr.app import Array, ArrayRecord, Context, Message
from torch import Tensor, nn

from fedpoison.clients.flower.changes import Mod, replacing_change
from fedpoison.errors import ConfigError, brief
from fedpoison.strategies.flower import roles
from fedpoison.strategies.flower.layers import Layers

_STATE = "fedpoison.momentum"


def momentum_mod(momentum: float, *, module: nn.Module | None = None) -> Mod:
    """The client trains as usual, and sends a moving average of its changes to the model.

    As under an experiment's `momentum` β, that is m ← β·m + (1 − β)·change, from m = 0.

    Args:
        momentum: β, from 0 and under 1.
        module: tells which arrays are buffers, as for `RobustStrategy`. They go as they are.

    Returns:
        A mod for a `ClientApp`.

    Examples:
        >>> from flwr.clientapp import ClientApp
        >>> app = ClientApp(mods=[momentum_mod(0.9)])
    """
    if not (isinstance(momentum, int | float) and 0 <= momentum < 1):
        raise ConfigError(f"momentum must be from 0 and under 1, not {brief(momentum)}")

    def averaged(layers: Layers, change: Tensor, context: Context, _: Message) -> Tensor:
        kept = context.state.array_records.get(_STATE)
        earlier = torch.from_numpy(kept["average"].numpy()) if kept else torch.zeros_like(change)
        average = change.lerp(earlier, momentum)
        context.state[_STATE] = ArrayRecord({"average": Array(average.numpy())})
        return average

    return replacing_change(averaged, lambda model: roles.found(model, module, None).weights)
