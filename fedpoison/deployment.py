"""One experiment on a real SuperLink, with SuperNodes as its clients."""

from dataclasses import dataclass
from functools import cache
from logging import INFO
from pathlib import Path

import pandas as pd
import torch
from flwr.app import Context
from flwr.clientapp import ClientApp
from flwr.common import log
from flwr.serverapp import Grid, ServerApp

from fedpoison.clients import Knowledge
from fedpoison.clients.flower.app import client_app
from fedpoison.engines.flower.link import FlowerLink
from fedpoison.engines.flower.network import Network
from fedpoison.engines.preflight import resolve_device
from fedpoison.errors import ConfigError
from fedpoison.experiment import Experiment
from fedpoison.experiment.idle_keys import check_heard
from fedpoison.reports.tables import write_csv
from fedpoison.rounds.federation import Federation
from fedpoison.rounds.loop import Training
from fedpoison.strategies.flower.replies import Refusal
from fedpoison.sweeps.plan.sweep import Cell
from fedpoison.sweeps.store import description
from fedpoison.sweeps.store.outcome import Outcome
from fedpoison.sweeps.store.runs import Runtime, Store
from fedpoison.sweeps.store.study import SweepStudy

__all__ = ["Deployment"]


@dataclass(frozen=True)
class Deployment:
    """The two halves of a Flower app.

    Each of the `nodes` has a `partition-id` from 0, and the last hosts the attackers, if any.
    `factored` lets a linear model's gradients travel as residuals and features, which shows the
    server those features. `omniscient` lets the server tell the attackers what the others sent.

    Examples:
        >>> import fedpoison as fp
        >>> small = fp.Experiment(data="logistic(size=200, dim=5)", model="logistic", rounds=9)
        >>> deployment = Deployment(small.replace(sources=4), nodes=2)
        >>> server, client = deployment.server_app(), deployment.client_app()
    """

    experiment: Experiment
    nodes: int
    factored: bool = False
    omniscient: bool = False
    device: str | None = None

    def __post_init__(self) -> None:
        check_heard(e := self.experiment)
        if self.nodes < 1 + bool(e.poisons):
            raise ConfigError(f"this deployment needs at least {1 + bool(e.poisons)} nodes")
        if e.setup.has_personal_models:
            raise ConfigError(
                f"algorithm {e.method.algorithm.title!r} has models that a real node keeps to "
                "itself, so the server could not test them. Simulate it instead"
            )
        secret = Knowledge.HONEST_GRADIENTS | Knowledge.HONEST_DATA | Knowledge.DEFENCE
        for attack in e.threat.attacks:
            if attack.defines("tuned_success_set"):
                raise ConfigError(
                    f"attack {attack.title!r} tunes its trigger, which a real node keeps to itself,"
                    " so the server could not measure its success. Simulate it instead"
                )
            if (told := attack.knows & secret) and not self.omniscient:
                raise ConfigError(
                    f"attack {attack.title!r} knows {told.name}, which no real client does. "
                    "Pass omniscient=True to simulate that"
                )

    def client_app(self) -> ClientApp:
        """For every SuperNode. Its `partition-id` says which participants it hosts."""
        clients = cache(lambda run: Federation(self.experiment.setup, resolve_device(self.device)))
        return client_app(clients, simulated=False, factored=self.factored)

    def server_app(self) -> ServerApp:
        """Its run config may give `out`, the result folder, and `timeout`, in seconds a reply."""
        app = ServerApp()

        @app.main()
        def main(grid: Grid, context: Context) -> None:
            config = context.run_config
            network = Network(grid, float(config.get("timeout", 120)), poll_seconds=0.2)
            self._serve(network, Store(Path(str(config.get("out", "results/deployment")))))

        return app

    def _serve(self, network: Network, store: Store) -> None:
        store.create()
        store.keep_start(self.experiment)
        federation = Federation(self.experiment.setup, resolve_device(self.device))
        nodes = network.nodes_in_order(self.nodes)
        link = FlowerLink(
            network.exchange, nodes, federation, simulated=False, factored=self.factored
        )
        training, status = Training(federation, link), None
        while status is None:
            status = training.play()
            log(INFO, "Round %d: %s", len(training.history) - 1, training.history[-1])

        runtime = Runtime(
            engine="deployment", device=str(federation.device), threads=torch.get_num_threads()
        )
        described = description.described(self.experiment, None, runtime.describe())
        cell = Cell({"seed": self.experiment.seed}, self.experiment, description=described)
        store.save(key := description.key(described), cell, training.result(status), {})
        refused = pd.DataFrame(link.refused, columns=list(Refusal.__annotations__))
        write_csv(refused, store.folder / "refused.csv")
        Outcome(store, [(cell.coordinates, key)], SweepStudy()).save()
        log(INFO, "The run is %s. See it with: fedpoison report %s", status, store.folder.resolve())
