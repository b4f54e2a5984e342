"""What the robust strategies refuse as soon as they are made."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from fedpoison.errors import ConfigError, unknown
from fedpoison.strategies.context import Needs
from fedpoison.strategies.rule import Rule, Unusable

_SOME_NODES = 10


def check_needs(
    rule: Rule, sizes: object, evaluate: object, fraction: str, sampling: Mapping[str, Any]
) -> None:
    """Raise a ConfigError if the rule lacks something. `fraction` is a key of `sampling`."""
    if Needs.EVALUATE in rule.needs and evaluate is None:
        raise ConfigError(
            f"{rule.title} needs {Needs.EVALUATE}: pass evaluate= a function from a model's arrays "
            "to its (loss, outputs)"
        )
    if Needs.EVERYONE in rule.needs and sampling.get(fraction, 1) < 1:
        raise ConfigError(f"{rule.title} needs {Needs.EVERYONE}: leave out {fraction}")
    if rule.server_data and Needs.EVALUATE not in rule.needs:
        raise ConfigError(f"{rule.title} needs data on the server, which has none here")
    if Needs.SIZES in rule.needs and sizes is None:
        raise ConfigError(
            f"{rule.title} needs each node's count of data: pass sizes= a table or a function by "
            "node id, or 'claimed' to trust the replies"
        )
    try:
        rule.for_rows(_SOME_NODES).check(_SOME_NODES)
    except Unusable:
        raise
    except ValueError:  # each round checks its own count
        pass


def check_values(
    strategy: str, sizes: object, module: object, buffers: object, sampling: Mapping[str, Any]
) -> None:
    """Raise a ConfigError for a keyword that is of the wrong kind, or in the wrong place."""
    if isinstance(sizes, str) and sizes != "claimed":
        raise unknown("sizes", sizes, ["claimed"])
    if aggregators := [key for key in sampling if key.endswith(("aggr_fn", "aggregation_fn"))]:
        raise ConfigError(
            f"{aggregators[0]} would trust the clients: leave it out, and metrics take the median"
        )
    if "f" in sampling:
        raise ConfigError(f"f belongs to the rule, as in {strategy}(CwTM(f=2)) or 'cwtm(f=20%)'")
    if not isinstance(module, nn.Module | None):
        raise ConfigError(f"module must be a torch module, not {type(module).__name__}")
    if isinstance(buffers, str):
        raise ConfigError(f"buffers is a list of names or places, such as [{buffers!r}]")
