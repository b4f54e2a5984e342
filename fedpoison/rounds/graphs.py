"""Reading a round's numbers from its device, and replaying a round as one CUDA graph."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from fedpoison.clients import ALIE, IPM, Antimodel, GradientAscent, SignFlip
from fedpoison.data.lazy import Lazy
from fedpoison.experiment import Experiment
from fedpoison.models import LinearModel
from fedpoison.settings.plugins import is_built_in
from fedpoison.strategies import ClipMean, CwMed, CwTM, Mean
from fedpoison.support.backends import backend
from fedpoison.support.records import Record
from fedpoison.training.schedules import Constant

_WARM_ROUNDS = 3  # in which kernels are compiled, and whatever is cached gets made


def read(record: Record) -> dict[str, float]:
    """As plain numbers, with one transfer for all of those that are on a device."""
    return _reader(record)()


def _reader(record: Record) -> Callable[[], dict[str, float]]:
    away = {k: v for k, v in record.items() if isinstance(v, Tensor) and not v.is_cpu}
    if not away:
        return lambda: {key: float(value) for key, value in record.items()}
    packed = torch.stack([value.double() for value in away.values()])

    def numbers() -> dict[str, float]:
        fetched = dict(zip(away, packed.cpu().tolist(), strict=True))
        return {key: fetched[key] if key in away else float(v) for key, v in record.items()}

    return numbers


def suits(experiment: Experiment, device: torch.device) -> bool:
    """Whether a run's rounds can be replayed as one CUDA graph."""
    return backend(device).replays_graphs and is_steady(experiment)


def is_steady(e: Experiment) -> bool:
    """Whether every round launches the same work on the same memory, and keeps no other state."""
    return (
        e.full_batch
        and not (e.momentum or e.poison_data.size or e.local or isinstance(e.data, Lazy))
        and not (
            e.compromised or e.attack_rounds or e.send or e.trace or e.metrics or e.diagnostics
        )
        and e.level == "gradient"
        and isinstance(e.model, LinearModel)
        and is_built_in(type(e.model))
        and type(e.strategy) in (Mean, ClipMean, CwMed, CwTM)
        and (not e.poisons or type(e.attack) in (ALIE, IPM, Antimodel, GradientAscent, SignFlip))
        and e.optimizer.is_plain
        and type(e.optimizer.schedule) is Constant
    )


class Replay:
    """Plays a steady round. A small one is bound by launches, and a graph makes them one.

    It does not keep what it plays, which would make a cycle: the collector might then free this
    graph while another is being captured, and that spoils the capture.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._played = device, 0
        self._captured: tuple[Callable[[], None], Callable[[], dict[str, float]]] | None = None

    def __call__(self, play: Callable[[], Record]) -> dict[str, float]:
        self._played += 1
        if self._played == _WARM_ROUNDS + 1:
            try:
                self._captured = capture(lambda: _reader(play()), self._device)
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
