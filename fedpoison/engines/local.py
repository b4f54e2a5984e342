"""The default engine: clients and server in one process, with tensors staying on their device."""

from collections.abc import Sequence
from typing import Any

import torch

from fedpoison.engines.federation import Federation
from fedpoison.engines.loop import Listener, train_all
from fedpoison.experiment import Experiment
from fedpoison.strategies.server import Server
from fedpoison.support.records import Record


def run_all(experiments: Sequence[Experiment], device: torch.device, listener: Listener) -> None:
    train_all(experiments, device, listener, LocalLink)


class LocalLink:
    def __init__(self, federation: Federation, server: Server, run: int = 0) -> None:
        self._server, self._honest = server, federation.honest()
        self._byzantine = federation.byzantine if federation.experiment.poisons else None
        self._clients: list[Any] = [self._honest, *filter(None, [self._byzantine])]

    def play(self, round: int) -> Record:
        server = self._server
        honest = self._honest.gradients(server.parameters, round)
        poisons = None
        if self._byzantine:
            poisons = self._byzantine.reply(server.parameters, round, honest, server.rule_state)
        if poisons is None:
            return server.step(honest, None, round)
        return {**poisons.diagnostics, **server.step(honest, poisons.gradients, round)}

    def states(self) -> list[dict[str, Any]]:
        return [client.state for client in self._clients]

    def restore(self, states: Sequence[dict[str, Any]]) -> None:
        for client, state in zip(self._clients, states, strict=True):
            client.state = state

    def poison_data(self) -> Any:
        return self._byzantine and self._byzantine.state.get("data")
