"""What can go wrong, in words that a user can act on."""

from collections.abc import Iterable
from difflib import get_close_matches

_SYNONYMS = {"fedavg": "mean", "gpu": "cuda", "median": "cwmed", "trimmed-mean": "cwtm"}


class ConfigError(ValueError):
    """An experiment, a scenario or an input file asks for something that cannot be done."""


class PluginError(ConfigError):
    """A user's code failed while an experiment was being checked. Other experiments may run."""


class ClientError(RuntimeError):
    """A client raised an exception, or answered with something other than gradients."""


class ConvergenceWarning(UserWarning):
    """A solver stopped before it reached its tolerance."""


def unknown(what: str, given: object, known: Iterable[str]) -> ConfigError:
    choices = sorted(known)
    typed = str(given).lower()
    meant = _SYNONYMS[typed] if _SYNONYMS.get(typed) in choices else typed
    nearest = get_close_matches(meant, choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return ConfigError(f"unknown {what} {given!r}.{hint} Choices: {', '.join(choices) or 'none'}.")
