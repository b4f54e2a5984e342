"""Whether runs will have a metric that a figure or a ranking asks for."""

from collections.abc import Sequence

from fedpoison.errors import ConfigError, unknown
from fedpoison.experiment import Experiment
from fedpoison.metrics import own
from fedpoison.metrics.base import VALIDATION, known, named


def check_metric(metric: str, experiments: Sequence[Experiment]) -> None:
    """Before training. It passes if any of the runs may have it."""
    name = metric.removeprefix(VALIDATION)
    names = {kind.name for kind in known()}.union(*map(own.names, experiments))
    if name not in names:
        raise unknown("metric", metric, names)
    if name != metric and not any(e.validation for e in experiments):
        raise ConfigError(f"no run will have {metric!r}: it needs `validation`")
    reasons = [named(name).why_not(e) for e in experiments]
    if reasons and all(reasons):
        raise ConfigError(f"no run will have {metric!r}: {reasons[-1]}")
