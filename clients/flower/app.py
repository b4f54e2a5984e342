"""The Flower ClientApp that serves fedpoison's clients."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import cloudpickle
import numpy as np
import torch
from flwr.app import ConfigRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from fedpoison.clients.hosts.byzantine import ByzantineClient
from fedpoison.clients.hosts.honest import HonestClient
from fedpoison.clients.hosts.turn import Seen
from fedpoison.errors import FAILURES, ClientError
from fedpoison.gradients import Dense, Gradients
from fedpoison.models.base import Learner
from fedpoison.strategies.flower import wire
from fedpoison.training.reply import Reply


class Clients(Protocol):
    """The clients of one run."""

    device: torch.device
    learner: Learner

    def honest(self, index: int, cohorts: int) -> HonestClient: ...

    def honest_at(self, parameters: torch.Tensor) -> Gradients: ...

    @property
    def byzantine(self) -> ByzantineClient: ...


def client_app(
    clients_of: Callable[[int], Clients], *, simulated: bool, factored: bool
) -> ClientApp:
    """Each node hosts the cohort that its partition id names, or the attackers.

    `clients_of` gives the clients of the run whose number a message bears. Gradients go as
    their factors only if both `factored` and the server allow it.
    """
    app = ClientApp(mods=[_report_failure])

    @app.query()
    def introduce(message: Message, context: Context) -> Message:
        record = ConfigRecord({"partition": int(context.node_config["partition-id"])})
        return Message(RecordDict({"node": record}), reply_to=message)

    @app.train()
    def train(message: Message, context: Context) -> Message:
        order = wire.Order.read(message.content)
        clients = _at(clients_of(order.run), order)
        client = clients.honest(int(context.node_config["partition-id"]), order.cohorts)
        with _state(context, order.run) as client.state:
            reply = client.reply(order.parameters.to(clients.device), order.round)
        record = wire.pack(
            reply.rows, factored=factored and order.factored, with_features=order.with_features
        )
        record.update(wire.to_record(buffers=reply.buffers))
        return Message(RecordDict({"gradients": record}), reply_to=message)

    @app.train("attack")
    def attack(message: Message, context: Context) -> Message:
        order, records = wire.Order.read(message.content), message.content.array_records
        clients = _at(clients_of(order.run), order)
        client, device = clients.byzantine, clients.device
        parameters, honest = order.parameters.to(device), None
        if "honest" in records:
            honest = wire.unpack(records["honest"], device, lambda: clients.honest_at(parameters))
        defence = wire.unpack_tree(records["defence"], device) if "defence" in records else None
        told = message.content.config_records.get("arrived")
        arrived = None if told is None else np.array(told["places"], np.int64)
        with _state(context, order.run) as client.state:
            seen = Seen(honest=honest, rule_state=defence, arrived=arrived)
            poisons = client.reply(parameters, order.round, seen)
        poisons = poisons or Reply(Dense(parameters[None][:0]))
        content = RecordDict(
            {
                "gradients": wire.pack(poisons.rows, factored=factored and order.factored),
                "diagnostics": MetricRecord({k: float(v) for k, v in poisons.diagnostics.items()}),
            }
        )
        beside = wire.to_record(sizes=poisons.sizes, buffers=poisons.buffers)
        content.array_records["gradients"].update(beside)
        return Message(content, reply_to=message)

    if not simulated:  # a node's state holds its data
        return app

    @app.query("state")
    def tell_state(message: Message, context: Context) -> Message:
        asked: dict[str, Any] = dict(message.content.config_records["config"])
        with _state(context, asked["run"]) as state:
            told = state.get(asked["part"]) if "part" in asked else state
        return Message(RecordDict({"state": wire.pack_tree(told)}), reply_to=message)

    @app.query("restore")
    def restore_state(message: Message, context: Context) -> Message:
        run: Any = message.content.config_records["config"]["run"]
        record = message.content.array_records["state"]
        with _state(context, run) as state:
            state.update(wire.unpack_tree(record, clients_of(run).device))
        return Message(RecordDict(), reply_to=message)

    return app


def _at(clients: Clients, order: wire.Order) -> Clients:
    """With the server's buffers, if any are sent."""
    if order.buffers is not None:
        clients.learner.buffers = order.buffers.to(clients.device)
    return clients


@contextmanager
def _state(context: Context, run: int) -> Iterator[dict[str, Any]]:
    """Any worker process may serve a node next, so its state is kept in the node's own context.

    That pickle is the node's own, and never enters a message.
    """
    saved = context.state.config_records.get("client")
    state = cloudpickle.loads(saved["state"]) if saved and saved["run"] == run else {}
    yield state
    context.state["client"] = ConfigRecord({"run": run, "state": cloudpickle.dumps(state)})


def _report_failure(
    message: Message, context: Context, handle: Callable[[Message, Context], Message]
) -> Message:
    """Flower would log the exception and bury its text under Ray's traceback."""
    try:
        return handle(message, context)
    except FAILURES as error:
        reason = str(error) if isinstance(error, ClientError) else traceback.format_exc()
        return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)
