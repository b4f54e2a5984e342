"""The training loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd
import torch

from fedpoison.engines.federation import Federation
from fedpoison.experiment import Experiment
from fedpoison.gradients.linalg import all_finite
from fedpoison.result import Result, Status
from fedpoison.strategies.server import Server

DIVERGED = 1e6  # times the untrained error

PlayRound = Callable[[int], Mapping[str, float]]
"""Collects one round's gradients, has the server step, and returns the round's record."""


def _reraise(run: int, error: Exception) -> None:
    raise error


@dataclass(frozen=True, kw_only=True)
class Listener:
    """Told of each round, result and failure, with the position of its experiment."""

    on_result: Callable[[int, Result], None]
    on_failure: Callable[[int, Exception], None] = _reraise
    on_round: Callable[[int, int], None] = lambda run, round: None


def train_all(
    experiments: Sequence[Experiment],
    device: torch.device,
    listener: Listener,
    connect: Callable[[Federation, Server, int], PlayRound],
) -> None:
    """`connect` is the engine's whole part: it links one run's server to its clients."""
    for run, experiment in enumerate(experiments):
        try:
            federation = Federation(experiment, device)
            server = federation.server()
            play = connect(federation, server, run)
            result = _train(federation, server, play, partial(listener.on_round, run))
        except Exception as error:
            listener.on_failure(run, error)
        else:
            listener.on_result(run, result)


def _train(
    federation: Federation, server: Server, play: PlayRound, on_round: Callable[[int], None]
) -> Result:
    experiment, every = federation.experiment, federation.evaluate_every
    metrics = untrained = federation.evaluate(server.parameters)
    error = "error" if "error" in metrics else "loss"
    history: list[Mapping[str, float]] = [metrics]
    status: Status = "unconverged"

    for round in range(1, experiment.rounds + 1):
        record = play(round)
        finite = bool(all_finite(server.parameters))
        settled = (
            experiment.full_batch
            and "aggregate_norm" in record
            and server.norms[-1] <= experiment.tolerance * server.norms[0]
        )
        last = round == experiment.rounds or (settled and experiment.tolerance > 0)
        if last or not finite or round % every == 0:
            metrics = federation.evaluate(server.parameters)
            record = {**record, **metrics}
        history.append(record)
        on_round(round)
        if not (finite and metrics[error] <= DIVERGED * untrained[error]):
            status = "diverged"
            break
        if last:
            status = "converged" if settled else "unconverged"
            break

    table = pd.DataFrame(history, dtype=float).rename_axis("round")
    return Result(status=status, metrics=metrics, parameters=server.parameters.cpu(), history=table)
