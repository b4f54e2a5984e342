"""Live curves, for TensorBoard."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from fedpoison.errors import ConfigError
from fedpoison.rounds.recorders.base import Recorder

_FLUSH_SECONDS = 5


def require_tensorboard() -> None:
    """Raise a ConfigError if TensorBoard is not installed."""
    if find_spec("tensorboard") is None:
        raise ConfigError("live curves need TensorBoard: pip install 'fedpoison[tensorboard]'")


class Curves(Recorder):
    """One run's. They take the place of any that the folder has, as after a run was stopped."""

    def __init__(self, folder: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(folder), purge_step=0, flush_secs=_FLUSH_SECONDS)
        self._written = 0

    def follow(self, history: Sequence[Mapping[str, float]]) -> None:
        for round in range(self._written, len(history)):
            for name, value in history[round].items():
                self._writer.add_scalar(name, value, round)
        self._written = len(history)

    def close(self) -> None:
        self._writer.close()
