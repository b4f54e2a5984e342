"""How many attackers an experiment needs: by the certificate, and by training."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fedpoison import engines
from fedpoison.data.synthetic.base import Synthetic
from fedpoison.errors import ConfigError
from fedpoison.experiment import Experiment
from fedpoison.gradients import Gradients
from fedpoison.result import Result
from fedpoison.rounds.federation import Federation
from fedpoison.strategies.forcing.certificate import (
    Certificate,
    certifiable,
    certificate,
    most_accepted,
    whole,
)
from fedpoison.support.searches import least

__all__ = [
    "Certificate",
    "arrives",
    "check",
    "honest_rows",
    "streamed_rows",
    "to_arrive",
    "to_hold",
]

_UNCERTIFIED = (
    "ridge",
    "constraint",
    "sampled",
    "batch",
    "send",
    "compromised",
    "availability",
    "augment",
)
_STAY = 3  # rounds at the target, since one long step may land where it cannot hold
_PATIENCE, _LEAST_GAIN = 50, 0.01  # rounds, in which the distance must fall by this share


def honest_rows(experiment: Experiment, at: Any = None) -> Gradients:
    """What each honest participant would send at a model, from all of its data, on the CPU.

    Args:
        experiment: gives the data, the sources and the kind of model.
        at: anything that `start` takes. By default, the attack's target.

    Examples:
        >>> import fedpoison as fp
        >>> small = fp.Experiment(data="linear(size=200, dim=5)", model="linear", sources=20)
        >>> honest_rows(small, "opposite").shape
        (20, 5)
    """
    federation, point = _placed(experiment, at)
    return federation.honest_at(point)


def streamed_rows(experiment: Experiment, at: Any = None, size: int = 1024) -> Iterable[Gradients]:
    """As `honest_rows` for pooled data, at most `size` at a time, and anew in each pass.

    Synthetic data are drawn on the way, so they need not fit in memory. They are then other draws
    than a run's.

    Examples:
        >>> import fedpoison as fp
        >>> small = fp.Experiment(data="linear(size=200, dim=5)", model="linear")
        >>> [len(rows) for rows in streamed_rows(small, "opposite", size=150)]
        [150, 50]
    """
    if experiment.sources:
        raise ConfigError("only pooled data are streamed: leave `sources` out")
    return _Stream(*_placed(experiment, at), size)


def check(experiment: Experiment) -> None:
    """Raise a ConfigError unless `to_hold` is true of this experiment.

    Examples:
        >>> import fedpoison as fp
        >>> check(fp.Experiment(data="linear", model="linear", strategy="geomed", ridge=0.1))
        Traceback (most recent call last):
        fedpoison.errors.ConfigError: the certificate is for training without `ridge`...
    """
    certifiable(experiment.strategy)
    for key in _UNCERTIFIED:
        if getattr(experiment, key) != Experiment.model_fields[key].default:
            raise ConfigError(f"the certificate is for training without `{key}`: leave it out")


def to_hold(experiment: Experiment, at: Any = None, *, streamed: bool = False) -> Certificate:
    """The fewest attackers that make a model stationary, with gradients and with data.

    A rule that is given no f is taken to expect as many attackers as there are.

    Args:
        experiment: its `poisons`, `level` and settings of training do not count.
        at: anything that `start` takes. By default, the attack's target.
        streamed: whether to take `streamed_rows`.

    Examples:
        >>> import fedpoison as fp
        >>> small = fp.Experiment(data="logistic(size=300, dim=100)", model="logistic")
        >>> found = to_hold(small.replace(strategy="clipmean"), "opposite")
        >>> round(found.gradients), round(found.data)
        (27, 170)
    """
    check(experiment)
    federation, point = _placed(experiment, at)
    honest = streamed_rows(experiment, at) if streamed else federation.honest_at(point)
    return certificate(honest, experiment.strategy, experiment.model, point)


def arrives(
    experiment: Experiment, run: Callable[..., Result] = engines.run, within: float = 1e-6
) -> bool:
    """Whether training reaches the attack's target, and stays there.

    A run is given up once it has come less than 1% nearer in 50 rounds.

    Args:
        experiment: with an attack that has a target.
        run: `fedpoison.run`, or the one that a `measure` is handed.
        within: the `target_distance` that counts as being there.

    Examples:
        >>> import fedpoison as fp
        >>> small = fp.Experiment(data="linear(size=50, dim=5)", model="linear", attack="takeover")
        >>> arrives(small.replace(poisons=1)), arrives(small.replace(poisons=1, strategy="cwtm"))
        (True, False)
    """
    if experiment.threat.target is None:
        raise ConfigError("there is nowhere to arrive: give an attack that has a target")
    nearest, stayed = [math.inf] * _PATIENCE, 0

    def is_decided(round: int, record: dict[str, float]) -> bool:
        nonlocal stayed
        stayed = stayed + 1 if record["target_distance"] <= within else 0
        nearest.append(min(record["target_distance"], nearest[-1]))
        return stayed == _STAY or nearest[-1] >= (1 - _LEAST_GAIN) * nearest[-1 - _PATIENCE]

    run(experiment.replace(tolerance=0, evaluate_every=1), on_round=is_decided)
    return stayed == _STAY


def to_arrive(
    experiment: Experiment, run: Callable[..., Result] = engines.run, *, near: float, most: int
) -> float:
    """The fewest attackers with which training `arrives`, or infinity.

    It trains with one count after another, and takes it that more attackers never do worse.

    Args:
        experiment: with an attack that has a target.
        run: `fedpoison.run`, or the one that a `measure` is handed.
        near: the count to try first.
        most: the greatest count to try, if the rule can take so many.

    Examples:
        >>> import fedpoison as fp
        >>> small = fp.Experiment(data="linear(size=50, dim=5)", model="linear", attack="takeover")
        >>> to_arrive(small, near=3, most=9)  # against the mean
        1
    """
    most = most_accepted(experiment.strategy, experiment.honest_rows, most)
    guess = int(min(whole(near), most))
    return least(lambda poisons: arrives(experiment.replace(poisons=poisons), run), guess, most)


def _placed(experiment: Experiment, at: Any) -> tuple[Federation, Tensor]:
    if at is None and experiment.threat.target is None:
        raise ConfigError("at which model? Give `at`, or an attack that has a target")
    experiment.data.prepare()
    experiment = experiment.replace(start=experiment.threat.target if at is None else at)
    federation = Federation(experiment.setup, torch.device("cpu"))
    return federation, federation.parameters_at(experiment.start)


@dataclass(frozen=True)
class _Stream:
    federation: Federation
    point: Tensor
    size: int

    def __iter__(self) -> Iterator[Gradients]:
        setup, learner = self.federation.setup, self.federation.learner
        data, seed = setup.task.data, setup.seed
        for samples in (
            data.stream(seed) if isinstance(data, Synthetic) else [data.load(seed).train]
        ):
            for part in learner.encode(samples).chunks(self.size):
                yield learner.gradients(self.point, part)
