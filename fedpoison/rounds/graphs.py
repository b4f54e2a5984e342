"""Replaying a round as one CUDA graph."""

import warnings
from collections.abc import Callable

import torch

from fedpoison.algorithms import FedSGD
from fedpoison.clients import ALIE, IPM, Antimodel, GradientAscent, SignFlip
from fedpoison.models import LinearModel
from fedpoison.run_setup import Setup
from fedpoison.settings.plugins import is_built_in
from fedpoison.strategies import ClipMean, CwMed, CwTM, Mean
from fedpoison.support.backends import backend
from fedpoison.support.records import Record, read, reader
from fedpoison.training.schedules import Constant

_PLAIN_ATTACKS = (ALIE, IPM, Antimodel, GradientAscent, SignFlip)
_WARM_ROUNDS = 3  # in which kernels are compiled, and whatever is cached gets made


def suits(setup: Setup, device: torch.device) -> bool:
    """Whether a run's rounds can be replayed as one CUDA graph."""
    return backend(device).replays_graphs and launches_alike(setup)


def launches_alike(setup: Setup) -> bool:
    """Whether every round launches the same work on the same memory, and keeps no other state."""
    task, population, method, threat = setup.task, setup.population, setup.method, setup.threat
    monitoring = setup.monitoring
    return (
        setup.repeats_its_data
        and not (population.compromised or population.attacker_size or threat.is_scheduled)
        and not (method.momentum or method.send)
        and not (monitoring.trace or monitoring.metrics or monitoring.diagnostics)
        and threat.level == "gradient"
        and isinstance(task.model, LinearModel)
        and is_built_in(type(task.model))
        and type(method.algorithm) is FedSGD
        and type(method.rule) in (Mean, ClipMean, CwMed, CwTM)
        and (not population.poisons or type(threat.attack) in _PLAIN_ATTACKS)
        and method.optimizer.is_plain
        and type(method.optimizer.schedule) is Constant
    )


class Replay:
    """Plays rounds that launch alike. A small one is bound by launches, and a graph makes them one.

    It does not keep what it plays, which would make a cycle: the collector might then free this
    graph while another is being captured, and that breaks the capture.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._played = device, 0
        self._captured: tuple[Callable[[], None], Callable[[], dict[str, float]]] | None = None

    def __call__(self, play: Callable[[], Record]) -> dict[str, float]:
        self._played += 1
        if self._played == _WARM_ROUNDS + 1:
            try:
                self._captured = capture(lambda: reader(play()), self._device)
            except RuntimeError as error:  # nothing that was captured has run
                warnings.warn(f"rounds are launched one by one: {error}", stacklevel=2)
        if self._captured is None:
            return read(play())
        launch, numbers = self._captured
        launch()
        return numbers()


def capture(
    work: Callable[[], Callable[[], dict[str, float]]], device: torch.device
) -> tuple[Callable[[], None], Callable[[], dict[str, float]]]:
    """What does the work again, and what the work returned."""
    graph = torch.cuda.CUDAGraph()
    # A capture that fails does not go back to the stream that it left, so the outer context does.
    current = torch.cuda.stream(torch.cuda.current_stream(device))
    # PyTorch's own capture stream stays on the first GPU that used it, and would see no work here.
    stream = torch.cuda.Stream(device)
    capturing = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
    with torch.cuda.device(device), current, capturing:
        numbers = work()
    return graph.replay, numbers
