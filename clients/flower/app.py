"""The Flower ClientApp that serves fedpoison's clients."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import cloudpickle
import torch
from flwr.app import ConfigRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from fedpoison.algorithms.parts import Part
from fedpoison.clients.hosts.byzantine import ByzantineClient
from fedpoison.clients.hosts.honest import HonestClient
from fedpoison.errors import FAILURES, ClientError
from fedpoison.gradients import Dense, Gradients
from fedpoison.population.plan import Plan
from fedpoison.population.roster import Roster
from fedpoison.strategies.flower import wire
from fedpoison.training.memory import Memory
from fedpoison.training.reply import Broadcast, Reply


class Clients(Protocol):
    """The clients of one run."""

    roster: Roster
    parts: dict[str, Part]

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

    def received(message: Message) -> tuple[Clients, wire.Order, Broadcast, Plan]:
        clients = clients_of(_config(message)["run"])
        order, broadcast = wire.read_order(message.content, clients.roster.device)
        for name, part in clients.parts.items():
            if part.held is not None:
                part.held.copy_(broadcast.told[name])
        return clients, order, broadcast, clients.roster.population.plan(broadcast.round)

    def packed(reply: Reply, order: wire.Order) -> RecordDict:
        as_factors = factored and order.factored
        record = wire.pack(reply.rows, factored=as_factors, with_features=order.with_features)
        record.update(wire.to_record(**wire.named_as_parts(reply.parts)))
        return RecordDict({"gradients": record})

    @app.train()
    def train(message: Message, context: Context) -> Message:
        clients, order, broadcast, plan = received(message)
        client = clients.honest(int(context.node_config["partition-id"]), order.cohorts)
        with _memory(context, order.run) as client.memory:
            reply = client.reply(broadcast, plan)
        return Message(packed(reply, order), reply_to=message)

    @app.train("attack")
    def attack(message: Message, context: Context) -> Message:
        clients, order, broadcast, plan = received(message)
        client, device = clients.byzantine, clients.roster.device
        records, nothing = message.content.array_records, Dense(broadcast.parameters[None][:0])
        shown = wire.to_tensors(records["senders"], device)
        rows: Gradients = nothing
        if "honest" in records:
            rows = wire.unpack(
                records["honest"], device, lambda: clients.honest_at(broadcast.parameters)
            )
        arrived = shown["arrived"].cpu().numpy() if "arrived" in shown else plan.honest
        honest = Reply(clients.roster.honest.at(arrived), rows, wire.parts_among(shown))
        defence = wire.unpack_tree(records["defence"], device) if "defence" in records else None
        with _memory(context, order.run) as client.memory:
            reply = client.reply(broadcast, plan, honest, defence)
        reply = reply or Reply(honest.senders.at(range(0)), nothing)
        content = packed(reply, order)
        content["diagnostics"] = MetricRecord({k: float(v) for k, v in reply.diagnostics.items()})
        content["senders"] = MetricRecord({"numbers": reply.senders.numbers.tolist()})
        return Message(content, reply_to=message)

    if not simulated:  # a node's memory holds its data
        return app

    @app.query("state")
    def tell_state(message: Message, context: Context) -> Message:
        asked = _config(message)
        with _memory(context, asked["run"]) as memory:
            told = memory.of_attacks(asked["part"]) if "part" in asked else memory.state()
        return Message(RecordDict({"state": wire.pack_tree(told)}), reply_to=message)

    @app.query("restore")
    def restore_state(message: Message, context: Context) -> Message:
        run, record = _config(message)["run"], message.content.array_records["state"]
        _keep(Memory(**wire.unpack_tree(record, clients_of(run).roster.device)), context, run)
        return Message(RecordDict(), reply_to=message)

    return app


def _config(message: Message) -> dict[str, Any]:
    return dict(message.content.config_records["config"])


@contextmanager
def _memory(context: Context, run: int) -> Iterator[Memory]:
    """Any worker process may serve a node next, so its memory is kept in the node's own context."""
    saved = context.state.config_records.get("client")
    memory = cloudpickle.loads(saved["memory"]) if saved and saved["run"] == run else Memory()
    yield memory
    _keep(memory, context, run)


def _keep(memory: Memory, context: Context, run: int) -> None:
    """This pickle is the node's own, and never enters a message."""
    context.state["client"] = ConfigRecord({"run": run, "memory": cloudpickle.dumps(memory)})


def _report_failure(
    message: Message, context: Context, handle: Callable[[Message, Context], Message]
) -> Message:
    """Flower would log the exception and bury its text under Ray's traceback."""
    try:
        return handle(message, context)
    except FAILURES as error:
        reason = str(error) if isinstance(error, ClientError) else traceback.format_exc()
        return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)
