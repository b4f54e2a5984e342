"""Exact, fast simulation of poisoning in federated learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedpoison.errors import ClientError, ConfigError, ConvergenceWarning

if TYPE_CHECKING:
    from fedpoison.audit.any_model import certify
    from fedpoison.checking.verdict import check_rule
    from fedpoison.comparison.running import compare
    from fedpoison.engines import run
    from fedpoison.experiment import Experiment
    from fedpoison.recommendation.running import recommend
    from fedpoison.result import Result
    from fedpoison.stored import load
    from fedpoison.strategies.forcing.certificate import poisons_needed
    from fedpoison.support.streams import torch_stream

__all__ = [
    "ClientError",
    "ConfigError",
    "ConvergenceWarning",
    "Experiment",
    "Result",
    "certify",
    "check_rule",
    "compare",
    "load",
    "poisons_needed",
    "recommend",
    "run",
    "torch_stream",
]

# Imported on first use, because PyTorch takes seconds to load and `--help` should not.
_HOMES = {
    "Experiment": "experiment",
    "Result": "result",
    "certify": "audit.any_model",
    "check_rule": "checking.verdict",
    "compare": "comparison.running",
    "load": "stored",
    "poisons_needed": "strategies.forcing.certificate",
    "recommend": "recommendation.running",
    "run": "engines",
    "torch_stream": "support.streams",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedpoison' has no attribute {name!r}")
    return getattr(import_module(f"fedpoison.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
