"""The `flower` engine: a ServerApp and a ClientApp on Flower's simulation runtime."""

import threading
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import torch
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

from fedpoison.clients import Knowledge
from fedpoison.clients.flower import client_app
from fedpoison.engines.federation import Federation
from fedpoison.engines.loop import Listener, train_all
from fedpoison.engines.simulation import simulate
from fedpoison.experiment import Experiment
from fedpoison.gradients import wire
from fedpoison.strategies.flower import GradientStrategy, checked
from fedpoison.strategies.server import Server

HONEST_NODES = 4
_POLL_SECONDS = 0.005

_latest: dict[tuple[str, int], Federation] = {}  # outlives a message in Ray's worker processes


def run_all(experiments: Sequence[Experiment], device: torch.device, listener: Listener) -> None:
    """One simulation serves all the experiments, since starting it takes longer than most."""
    threads = torch.get_num_threads()
    ended = threading.Event()
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        torch.set_num_threads(threads)
        network = _Network(grid, ended)
        nodes = network.nodes_in_order(HONEST_NODES + 1)
        train_all(experiments, device, listener, partial(_FlowerLink, network, nodes))

    try:
        simulate(app, client_app(_Runs(experiments, device, threads)), HONEST_NODES + 1)
    finally:
        ended.set()


@dataclass(frozen=True)
class _Runs:
    """Builds a run's clients in the worker process that first needs them."""

    experiments: Sequence[Experiment]
    device: torch.device
    threads: int
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self, run: int) -> Federation:
        if (self.identity, run) not in _latest:
            _latest.clear()
            torch.set_num_threads(self.threads)
            _latest[self.identity, run] = Federation(self.experiments[run], self.device)
        return _latest[self.identity, run]


@dataclass(frozen=True)
class _Network:
    """Waits on the grid, but not past the end of the simulation, as after Ctrl-C."""

    grid: Grid
    ended: threading.Event

    def exchange(self, messages: Iterable[Message]) -> list[Message]:
        waiting, replies = set(self.grid.push_messages(messages)), []
        while waiting:
            self._pause()
            for reply in self.grid.pull_messages(waiting):
                waiting.remove(reply.metadata.reply_to_message_id)
                replies.append(reply)
        return replies

    def nodes_in_order(self, count: int) -> list[int]:
        """Node ids are random, and only a node knows which partition it holds."""
        while len(nodes := list(self.grid.get_node_ids())) < count:
            self._pause()
        replies = self.exchange(Message(RecordDict(), node, "query") for node in nodes)
        replies.sort(key=lambda reply: cast(int, checked(reply).content["node"]["partition"]))
        return [reply.metadata.src_node_id for reply in replies]

    def _pause(self) -> None:
        if self.ended.is_set():
            raise RuntimeError("the simulation ended before its nodes answered")
        time.sleep(_POLL_SECONDS)


class _FlowerLink:
    def __init__(
        self, network: _Network, nodes: list[int], federation: Federation, server: Server, run: int
    ) -> None:
        experiment = federation.experiment
        knows = experiment.attack.knows if experiment.attack else Knowledge.NOTHING
        honest = nodes[: min(HONEST_NODES, federation.roster.participants)]
        self._attacker = nodes[-1:] if experiment.poisons else []
        self._network, self._nodes = network, honest + self._attacker
        self._server, self._run = server, run
        server.hopeful = False  # every record is read at once, to be sent
        self._strategy = GradientStrategy(
            server,
            network.exchange,
            run=run,
            honest=honest,
            attacker=nodes[-1] if experiment.poisons else None,
            shows_honest=Knowledge.HONEST_GRADIENTS in knows,
            shows_defence=Knowledge.DEFENCE in knows,
            fixed_features=experiment.full_batch,
        )

    def play(self, round: int) -> Mapping[str, float]:
        arrays = wire.to_record(parameters=self._server.parameters)
        messages = self._strategy.configure_train(round, arrays, ConfigRecord(), self._network.grid)
        _, record = self._strategy.aggregate_train(round, self._network.exchange(messages))
        return cast(Mapping[str, float], dict(record))

    def states(self) -> list[dict[str, Any]]:
        return [self._state_of(node) for node in self._nodes]

    def restore(self, states: Sequence[dict[str, Any]]) -> None:
        for node, state in zip(self._nodes, states, strict=True):
            config = ConfigRecord({"run": self._run})
            content = RecordDict({"config": config, "state": wire.pack_tree(state)})
            checked(*self._network.exchange([Message(content, node, "query.restore")]))

    def poison_data(self) -> Any:
        return self._state_of(self._attacker[0], part="data") if self._attacker else None

    def _state_of(self, node: int, **asked: str) -> Any:
        content = RecordDict({"config": ConfigRecord({"run": self._run, **asked})})
        reply = checked(*self._network.exchange([Message(content, node, "query.state")]))
        record = reply.content.array_records["state"]
        return wire.unpack_tree(record, self._server.parameters.device)
