"""Ways to carry a round's messages. All share one training loop."""

import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path

import torch

from fedpoison.engines import local
from fedpoison.engines.local import Listener
from fedpoison.engines.memory import check_memory
from fedpoison.engines.preflight import require_ray, resolve_device
from fedpoison.errors import ConfigError, unknown
from fedpoison.experiment import Experiment
from fedpoison.experiment.idle_keys import check_heard
from fedpoison.result import Result
from fedpoison.rounds import delivery
from fedpoison.rounds.loop import Watcher
from fedpoison.rounds.recorders.tensorboard import require_tensorboard
from fedpoison.run_setup import Setup
from fedpoison.settings import spelling
from fedpoison.support.files import located
from fedpoison.support.records import CAUTIONS

__all__ = ["run"]

ENGINES = ("local", "flower")
Engine = Callable[[Sequence[Setup], torch.device, Listener], None]


def resolve_engine(name: str) -> Engine:
    """The engine's module is imported only now, since Flower's is slow to."""
    if spelling(name) not in ENGINES:
        raise unknown("engine", name, ENGINES)
    if spelling(name) == "local":
        return local.run_all
    require_ray("the flower engine")
    return import_module("fedpoison.engines.flower.engine").run_all


def run(
    experiment: Experiment,
    *,
    engine: str = "local",
    device: str | torch.device | None = None,
    on_round: Watcher | None = None,
    tensorboard: str | Path | None = None,
) -> Result:
    """Train one model.

    Args:
        experiment: what to train.
        engine: "local", or "flower" for Flower's simulation runtime.
        device: by default CUDA where there is one.
        on_round: called after each round with its number and its row of the history, as a dict. If
            it returns True, training stops there.
        tensorboard: a folder for live curves.

    Returns:
        The trained model, with its metrics and its history.

    Examples:
        >>> import fedpoison as fp
        >>> small = fp.Experiment(data="logistic(size=200, dim=5)", model="logistic", rounds=9)
        >>> fp.run(small, on_round=lambda round, record: round == 3).rounds
        3
    """
    run_all, place = resolve_engine(engine), resolve_device(device)
    check_heard(experiment := experiment.refreshed())
    check_memory(experiment.setup, place, spelling(engine))
    if tensorboard is not None:
        require_tensorboard()
        if not isinstance(tensorboard, str | Path) or located(tensorboard).is_file():
            raise ConfigError(f"tensorboard is a folder for the run's curves, not {tensorboard!r}")
    folder = None if tensorboard is None else located(tensorboard)
    experiment.data.prepare()
    results: list[Result] = []
    run_all(
        [experiment.setup],
        place,
        Listener(
            on_result=lambda _, result: results.append(result),
            watch=on_round,
            curves_at=lambda _: folder,
        ),
    )
    for column in CAUTIONS.keys() & (history := results[0].history).columns:
        rounds = f"in {history[column].count():,} of {results[0].rounds:,} rounds"
        warnings.warn(f"{CAUTIONS[column]} {rounds}", stacklevel=2)
    if results[0].status == "undelivered":
        warnings.warn(delivery.MEANING, stacklevel=2)
    return results[0]
