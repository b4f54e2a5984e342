"""Runs in turn, each with a listener. With no more than that, it is the `local` engine."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fedpoison.errors import ClientError, cause_of
from fedpoison.result import Result
from fedpoison.rounds.federation import Federation
from fedpoison.rounds.isolation import isolated
from fedpoison.rounds.loop import Training, Watcher
from fedpoison.rounds.recorders.tensorboard import Curves
from fedpoison.rounds.round import Link
from fedpoison.run_setup import Setup
from fedpoison.support.files import same_folder
from fedpoison.support.surroundings import usual_torch

Connect = Callable[[Federation, int], Link | None]


def _reraise(run: int, error: Exception) -> None:
    raise error


@dataclass(frozen=True, kw_only=True)
class Listener:
    """Told of each round, result and failure, with the position of its run.

    `on_round` also gets a function that takes a checkpoint, which `resume` may later hand back.
    `also_measures` gives other runs, whose attacks' metrics join this one's under a prefix.
    """

    on_result: Callable[[int, Result], None]
    on_failure: Callable[[int, Exception], None] = _reraise
    on_round: Callable[[int, int, Callable[[], Any]], None] = lambda run, round, checkpoint: None
    watch: Watcher | None = None
    resume: Callable[[int], Any] = lambda run: None
    also_measures: Callable[[int], Mapping[str, Setup]] = lambda run: {}
    curves_at: Callable[[int], Path | None] = lambda run: None  # a folder, for TensorBoard


def run_all(
    setups: Sequence[Setup],
    device: torch.device,
    listener: Listener,
    connect: Connect = lambda federation, run: None,
) -> None:
    """One after the other. A run that fails is told of, and the next goes on."""
    for run, setup in enumerate(setups):
        try:
            with same_folder(), usual_torch(), isolated(setup) as left_state:
                result = _train(Federation(setup, device), run, listener, connect, left_state)
        except SystemExit as leaving:
            listener.on_failure(run, ClientError(f"a plug-in failed: {cause_of(leaving)}"))
        except Exception as error:
            listener.on_failure(run, error)
        else:
            listener.on_result(run, result)


def _train(
    federation: Federation,
    run: int,
    listener: Listener,
    connect: Connect,
    left_state: Callable[[], bool],
) -> Result:
    """A function of its own, so that one run's memory is free before the next takes any."""

    def checkpoint() -> dict[str, Any]:
        if left_state():
            raise TypeError("a plug-in keeps state in its globals, which no checkpoint can hold")
        return training.checkpoint()

    for prefix, other in listener.also_measures(run).items():
        federation.evaluate.add_attack_of(federation.as_subject(other), prefix)
    with ExitStack() as stack:
        folder = listener.curves_at(run)
        curves = [stack.enter_context(closing(Curves(folder)))] if folder else []
        training = Training(federation, connect(federation, run), *curves)
        if (begun := listener.resume(run)) is not None:
            training.restore(begun)
        while (status := training.play(listener.watch)) is None:
            listener.on_round(run, len(training.history) - 1, checkpoint)
    return training.result(status)
