"""The Flower ClientApp that serves fedpoison's clients."""

import traceback
from collections.abc import Callable
from typing import Protocol

import cloudpickle
import torch
from flwr.app import ConfigRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from fedpoison.clients.byzantine import ByzantineClient
from fedpoison.clients.honest import HonestClient
from fedpoison.errors import ClientError
from fedpoison.gradients import wire


class Clients(Protocol):
    """The clients of one run."""

    device: torch.device

    def honest(self, cohort: int, cohorts: int) -> HonestClient: ...

    def byzantine(self) -> ByzantineClient: ...


def client_app(clients_of: Callable[[int], Clients]) -> ClientApp:
    """Each node hosts the cohort that its partition id names, or the attackers.

    `clients_of` gives the clients of the run whose number a message bears.
    """
    app = ClientApp(mods=[_report_failure])

    @app.query()
    def introduce(message: Message, context: Context) -> Message:
        record = ConfigRecord({"partition": int(context.node_config["partition-id"])})
        return Message(RecordDict({"node": record}), reply_to=message)

    @app.train()
    def train(message: Message, context: Context) -> Message:
        order = wire.Order.read(message.content)
        clients = clients_of(order.run)
        client = clients.honest(int(context.node_config["partition-id"]), order.cohorts)
        gradients = client.gradients(order.parameters.to(clients.device), order.round)
        record = wire.pack(gradients, with_features=order.with_features)
        return Message(RecordDict({"gradients": record}), reply_to=message)

    @app.train("attack")
    def attack(message: Message, context: Context) -> Message:
        order = wire.Order.read(message.content)
        clients = clients_of(order.run)
        honest = message.content.array_records.get("honest")
        client = clients.byzantine()
        # Any worker process may serve this node next, so the state goes back to the node's own
        # context. It never enters a message.
        saved = context.state.config_records.get("attack")
        client.state = cloudpickle.loads(saved["state"]) if saved and order.round > 1 else {}
        poisons = client.reply(
            order.parameters.to(clients.device),
            order.round,
            None if honest is None else wire.unpack([honest], clients.device),
        )
        context.state["attack"] = ConfigRecord({"state": cloudpickle.dumps(client.state)})
        diagnostics = MetricRecord(dict(poisons.diagnostics))
        content = RecordDict(
            {"gradients": wire.pack(poisons.gradients), "diagnostics": diagnostics}
        )
        return Message(content, reply_to=message)

    return app


def _report_failure(
    message: Message, context: Context, handle: Callable[[Message, Context], Message]
) -> Message:
    """Flower would log the exception and bury its text under Ray's traceback."""
    try:
        return handle(message, context)
    except Exception as error:
        reason = str(error) if isinstance(error, ClientError) else traceback.format_exc()
        return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)
