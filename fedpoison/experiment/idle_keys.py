"""Keys that were given, and that the rest of the settings would leave without effect."""

from typing import TYPE_CHECKING

from fedpoison.clients import Knowledge
from fedpoison.errors import ConfigError
from fedpoison.settings.component import has_users_code
from fedpoison.strategies import Needs

if TYPE_CHECKING:
    from fedpoison.experiment import Experiment

_OF_ATTACKERS = (
    *("attack", "level", "poison_data", "compromised"),
    *("attack_rounds", "placed", "sample_attackers"),
)


def check_heard(e: "Experiment") -> None:
    """Raise a ConfigError for the first such key. A base for other experiments may have one."""
    given, fields = e.model_fields_set, type(e).model_fields
    for key in _OF_ATTACKERS if "poisons" not in given and not e.poisons else ():
        if getattr(e, key) != fields[key].default:
            raise ConfigError(
                f"`{key}` is given, but there are no attackers: give `poisons`, such as 5 or "
                "'20%'. For a run without any, give poisons = 0"
            )
    if "sample_attackers" in given and e.population.draws_attackers and not e.sample_attackers:
        raise ConfigError(
            "sample_attackers is false, but attackers that are `compromised` or `placed` are "
            "always among the `sampled`: leave it out"
        )
    if e.local_lr and "local_steps" not in given and not _reads_the_rate(e):
        raise ConfigError(
            "local_lr is the rate of `local_steps`, which is not given. The server's rate is "
            "optimizer.lr"
        )


def _reads_the_rate(e: "Experiment") -> bool:
    """Whether its rule or its attack may take a row for a step at the local rate."""
    of_models = any(g.attack.knows != Knowledge.HONEST_GRADIENTS for g in e.threat.groups)
    theirs = has_users_code(e.attack, e.rule, e.send, e.algorithm)
    return of_models or Needs.MODEL in e.rule.needs or theirs
