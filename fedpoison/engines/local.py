"""The default engine: clients and server in one process, with tensors staying on their device."""

from collections.abc import Mapping, Sequence

import torch

from fedpoison.engines.federation import Federation
from fedpoison.engines.loop import Listener, PlayRound, train_all
from fedpoison.experiment import Experiment
from fedpoison.gradients import Stacked
from fedpoison.strategies.server import Server


def run_all(experiments: Sequence[Experiment], device: torch.device, listener: Listener) -> None:
    train_all(experiments, device, listener, connect)


def connect(federation: Federation, server: Server, run: int = 0) -> PlayRound:
    honest = federation.honest()
    byzantine = federation.byzantine() if federation.experiment.poisons else None

    def play(round: int) -> Mapping[str, float]:
        gradients = honest.gradients(server.parameters, round)
        if byzantine is None:
            return server.step(gradients, round)
        poisons = byzantine.reply(server.parameters, round, gradients)
        return {
            **poisons.diagnostics,
            **server.step(Stacked([gradients, poisons.gradients]), round),
        }

    return play
