"""The `flower` engine: a ServerApp and a ClientApp on Flower's simulation runtime."""

import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from threading import Event

import cloudpickle
import torch
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedpoison.clients.flower.app import client_app
from fedpoison.engines import local
from fedpoison.engines.flower.link import FlowerLink
from fedpoison.engines.flower.network import Network
from fedpoison.engines.flower.simulation import simulate
from fedpoison.rounds.federation import Federation
from fedpoison.rounds.isolation import isolated
from fedpoison.run_setup import Setup

NODES = 5  # the last is the attackers'

_latest: dict[tuple[str, int], Federation] = {}  # outlives a message in Ray's worker processes
_isolation = ExitStack()  # of that run's plug-ins


def run_all(setups: Sequence[Setup], device: torch.device, listener: local.Listener) -> None:
    """One simulation serves all the runs, since starting it takes longer than most."""
    threads, ended, app = torch.get_num_threads(), Event(), ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        torch.set_num_threads(threads)
        network = Network(grid, ended=ended)
        nodes = network.nodes_in_order(NODES)
        link = partial(FlowerLink, network.exchange, nodes, simulated=True, factored=True)
        local.run_all(setups, device, listener, link)

    # Pickled here, since Ray's own copy of cloudpickle would not carry plug-in files along.
    runs = _Runs(cloudpickle.dumps(list(setups)), device, threads)
    try:
        simulate(app, client_app(runs, simulated=True, factored=True), NODES)
    finally:
        ended.set()


@dataclass(frozen=True)
class _Runs:
    """Builds a run's clients in the worker process that first needs them."""

    setups: bytes
    device: torch.device
    threads: int
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self, run: int) -> Federation:
        if (self.identity, run) not in _latest:
            _latest.clear()
            _isolation.close()
            torch.set_num_threads(self.threads)
            setup = cloudpickle.loads(self.setups)[run]
            _isolation.enter_context(isolated(setup))
            _latest[self.identity, run] = Federation(setup, self.device)
        return _latest[self.identity, run]
