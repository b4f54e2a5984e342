"""A Flower client mod that makes any ClientApp Byzantine."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict

from fedpoison.clients.attack import Attack, TargetedAttack
from fedpoison.clients.attacks.flower_client import FlowerClient
from fedpoison.clients.flower.changes import Mod, replacing_change
from fedpoison.clients.tools import checks
from fedpoison.clients.view import Knowledge, View
from fedpoison.errors import ConfigError
from fedpoison.gradients import Dense
from fedpoison.population.plan import Senders
from fedpoison.settings.plugins import Portable, blamed
from fedpoison.strategies.flower import wire
from fedpoison.strategies.flower.layers import Arrays, Layers
from fedpoison.training.reply import LOSS, Reply

_STATE = "fedpoison.attack"


def byzantine_mod(
    attack: Any, *, when: Callable[[Context], bool] = lambda _: True, stand_in: bool = False
) -> Mod:
    """The client trains as usual. Its change to the model is then replaced by the attack's.

    Args:
        attack: as an experiment's.
        when: whether the node with this context attacks.
        stand_in: a node sees no other, so this shows an attack on the honest gradients the node's
            own change as the honest one.

    Returns:
        A mod for a `ClientApp`.

    Examples:
        >>> from flwr.clientapp import ClientApp
        >>> mod = byzantine_mod("gaussian", when=lambda node: node.node_config["partition-id"] < 2)
        >>> app = ClientApp(mods=[mod])
    """
    attack = Attack.resolve(attack)
    _check(
        attack, Knowledge.OWN_DATA | (Knowledge.HONEST_GRADIENTS if stand_in else Knowledge.NOTHING)
    )
    carried = Portable(attack)

    def attacked(layers: Layers, change: torch.Tensor, context: Context, reply: Message) -> Any:
        return _sent(carried.value, layers, Dense(change[None]), context, reply.content)

    return replacing_change(attacked, _real, when)


def _real(model: Arrays) -> list[str]:
    return [key for key, a in model.items() if a.dtype.kind in "fc" and np.isfinite(a).all()]


def _check(attack: Attack, available: Knowledge) -> None:
    name = f"attack {attack.title!r}"
    if [inner for inner, _ in attack.groups(0)] != [attack]:
        raise ConfigError(f"{name} is several groups, and a mod is one node: give each its own mod")
    if isinstance(attack, FlowerClient):
        raise ConfigError(f"{name} is a Flower client already: run it as one, and not as a mod")
    if attack.uses_data or isinstance(attack, TargetedAttack):
        raise ConfigError(f"{name} needs the client's data or training, which a mod cannot reach")
    if missing := attack.knows & ~available:
        hint = ": pass stand_in=True" if missing == Knowledge.HONEST_GRADIENTS else ""
        raise ConfigError(f"{name} needs {missing.name}, which one client does not know{hint}")


def _sent(
    attack: Attack, layers: Layers, change: Dense, context: Context, reply: RecordDict
) -> torch.Tensor:
    saved: ArrayRecord | None = context.state.array_records.get(_STATE)
    round, state = wire.unpack_tree(saved, change.device) if saved else (1, {})
    trained = Reply(Senders(np.zeros(1, int), torch.zeros(1), torch.ones(1)), change)
    known = {Knowledge.OWN_DATA: lambda _: trained, Knowledge.HONEST_GRADIENTS: trained}
    view = View(
        parameters=layers.flat(),
        round=round,
        poisons=1,
        participants=1,
        state=state,
        target=None,
        shape=(),
        classes=None,
        seed=context.node_id,
        _known={kind: known[kind] for kind in attack.knows},
    )
    with blamed(attack, f"in round {round}"):
        sent = checks.rows(attack.gradients(view), 1, view.parameters).row(0)
        context.state[_STATE] = wire.pack_tree((round + 1, state))
    if LOSS in view._claims:
        if not reply.metric_records:
            reply["metrics"] = MetricRecord()
        for record in reply.metric_records.values():
            record[LOSS] = float(view._claims[LOSS])
    return sent
