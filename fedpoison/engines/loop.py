"""The training loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import pandas as pd
import torch

from fedpoison.data import Samples
from fedpoison.engines.federation import Federation
from fedpoison.experiment import Experiment
from fedpoison.gradients.linalg import all_finite
from fedpoison.result import Result, Status
from fedpoison.strategies.server import Server

DIVERGED = 1e6  # times the untrained error


class Link(Protocol):
    """An engine's whole part: it joins one run's server to its clients."""

    def play(self, round: int) -> Mapping[str, float]:
        """Collect a round's gradients, have the server step, and return the round's record."""

    def states(self) -> list[dict[str, Any]]:
        """What each client keeps from round to round."""

    def restore(self, states: Sequence[dict[str, Any]]) -> None: ...

    def poison_data(self) -> Any:
        """The inputs and labels of the attackers' latest data, or None."""


def _reraise(run: int, error: Exception) -> None:
    raise error


@dataclass(frozen=True, kw_only=True)
class Listener:
    """Told of each round, result and failure, with the position of its experiment.

    `on_round` also gets a function that takes a checkpoint, which `resume` may later hand back.
    """

    on_result: Callable[[int, Result], None]
    on_failure: Callable[[int, Exception], None] = _reraise
    on_round: Callable[[int, int, Callable[[], Any]], None] = lambda run, round, checkpoint: None
    resume: Callable[[int], Any] = lambda run: None


def train_all(
    experiments: Sequence[Experiment],
    device: torch.device,
    listener: Listener,
    connect: Callable[[Federation, Server, int], Link],
) -> None:
    for run, experiment in enumerate(experiments):
        try:
            federation = Federation(experiment, device)
            server = federation.server()
            link, on_round = connect(federation, server, run), partial(listener.on_round, run)
            result = _train(federation, server, link, on_round, listener.resume(run))
        except Exception as error:
            listener.on_failure(run, error)
        else:
            listener.on_result(run, result)


def _train(
    federation: Federation,
    server: Server,
    link: Link,
    on_round: Callable[[int, Callable[[], Any]], None],
    resumed: Any,
) -> Result:
    experiment, evaluate = federation.experiment, federation.evaluate
    every, full_batch = evaluate.every, experiment.full_batch
    history: list[dict[str, float]] = [evaluate(server.parameters)]
    names, error = list(history[0]), "error" if "error" in history[0] else "loss"
    untrained = history[0]
    if experiment.start != "untrained":
        untrained = evaluate(federation.parameters_at("untrained"))
    if resumed is not None:
        history = resumed["history"]
        server.restore(resumed["server"])
        link.restore(resumed["clients"])

    def checkpoint() -> Any:
        return {"history": history, "server": server.state(), "clients": link.states()}

    status: Status | None = None
    while status is None:
        round = len(history)
        record = {key: float(value) for key, value in link.play(round).items()}
        finite = bool(all_finite(server.parameters))
        settled = (
            full_batch
            and "aggregate_norm" in record
            and server.norms[-1] <= experiment.tolerance * server.norms[0]
        )
        last = round == experiment.rounds or (settled and experiment.tolerance > 0)
        if last or not finite or round % every == 0:
            record |= evaluate(server.parameters)
        history.append(record)
        if not (
            finite and record.get(error, 0) <= DIVERGED * max(untrained[error], history[0][error])
        ):
            status = "diverged"
        elif last:
            status = "converged" if settled else "unconverged"
        else:
            on_round(round, checkpoint)

    kept = link.poison_data() if experiment.level == "data" else None
    return Result(
        status=status,
        metrics={name: history[-1][name] for name in names},
        untrained=untrained,
        parameters=server.parameters.cpu(),
        history=pd.DataFrame(history, dtype=float).rename_axis("round"),
        poisons=_as_held(Samples(*(part.cpu() for part in kept)), experiment) if kept else None,
    )


def _as_held(samples: Samples, experiment: Experiment) -> Samples:
    """Inverted data are kept once, however many attackers hold how many copies."""
    assert experiment.attack is not None
    if experiment.attack.data_only:
        return samples
    copies = (experiment.poisons if len(samples) == 1 else 1) * (experiment.poison_data.size or 1)
    return samples.take(torch.arange(len(samples)).repeat_interleave(copies))
