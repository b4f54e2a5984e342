"""Whether runs will have a metric that a figure or a ranking asks for."""

from collections.abc import Sequence

from fedpoison.errors import ConfigError, unknown
from fedpoison.metrics import own
from fedpoison.metrics.base import GLOBAL, VALIDATION, RunMetric, known, named
from fedpoison.models.linear.risk import Risk
from fedpoison.run_setup import Setup


def check_metric(metric: str, setups: Sequence[Setup], *, by_round: bool = False) -> None:
    """Before training. It passes if any of the runs may have it."""
    if not setups:  # each has a fault of its own, which is told
        return
    names = {kind.name for kind in known()}.union(*map(own.names, setups))
    if metric not in names and any(setup.method.algorithm.personalises for setup in setups):
        metric = metric.removeprefix(GLOBAL)
    name = metric.removeprefix(VALIDATION)
    if name not in names:
        raise unknown("metric", metric, names)
    if by_round and issubclass(named(name), RunMetric):
        raise ConfigError(f"{metric!r} is of a whole run: plot it along a swept key")
    if name != metric and not any(setup.task.validation for setup in setups):
        raise ConfigError(f"no run will have {metric!r}: it needs `validation`")
    reasons = [named(name).why_not(setup) or _replaced(metric, setup) for setup in setups]
    if all(reasons):
        raise ConfigError(f"no run will have {metric!r}: {reasons[-1]}")


def _replaced(metric: str, setup: Setup) -> str | None:
    tested = named(metric).needs_test_set and not metric.startswith(VALIDATION)
    exact = tested and Risk.is_known(setup.task.data, setup.task.model)
    return "this model's expected loss is known exactly, so it has no test set" if exact else None
