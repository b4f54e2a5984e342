"""What can go wrong, in words that a user can act on."""

from collections.abc import Iterable
from difflib import get_close_matches

_SYNONYMS = {"fedavg": "mean", "gpu": "cuda", "median": "cwmed", "trimmed-mean": "cwtm"}


class ConfigError(ValueError):
    """An experiment, a scenario or an input file asks for something that cannot be done.

    Examples:
        >>> import fedpoison as fp
        >>> fp.Experiment(data="linear", model="linear", sampled=5)
        Traceback (most recent call last):
        fedpoison.errors.ConfigError: sampled needs `sources`: ...
    """


class PluginError(ConfigError):
    """A user's code failed while an experiment was being checked. Other experiments may run."""


class TooFewRows(ConfigError):
    """A rule cannot bear so many attackers among a round's rows."""


class NothingToTest(ConfigError):
    """The test data hold none that a backdoor is meant for."""


class ClientError(RuntimeError):
    """A client raised an exception, or answered with something other than gradients.

    Examples:
        >>> import fedpoison as fp
        >>> small = fp.Experiment(data="logistic(size=200, dim=5)", model="logistic", rounds=9)
        >>> from fedpoison.clients import Attack
        >>> class Broken(Attack):
        ...     def gradients(self, view):
        ...         return 1 / 0
        >>> fp.run(small.replace(attack=Broken, poisons=1))
        Traceback (most recent call last):
        fedpoison.errors.ClientError: attack 'Broken' failed in round 1 ...
    """


class ConvergenceWarning(UserWarning):
    """A solver stopped before it reached its tolerance.

    Examples:
        >>> import warnings
        >>> import fedpoison as fp
        >>> warnings.simplefilter("error", fp.ConvergenceWarning)  # stop, and do not just warn
    """


FAILURES = (Exception, SystemExit)
"""What a user's code may raise. Its sys.exit ends its own run, and not the command."""


def cause_of(error: BaseException) -> str:
    """An error in one line. Another's than ours has its type in front."""
    if isinstance(error, SystemExit):
        return f"it called sys.exit({brief(error.code)})"
    ours = isinstance(error, ClientError | ConfigError)
    return str(error) if ours else f"{type(error).__name__}: {error}"


def brief(value: object) -> str:
    """As `repr`, but short enough for one line of a message."""
    if isinstance(value, int) and abs(value) > 10**30:
        return "a number of over 30 digits"
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:60]}…"


def counted(count: int, noun: str) -> str:
    """As in "1 run" and "1,200 runs"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def unknown(what: str, given: object, known: Iterable[str]) -> ConfigError:
    """The error for a wrong name, with the nearest right one and all the choices."""
    choices = sorted(known)
    typed = str(given).lower()
    meant = _SYNONYMS[typed] if _SYNONYMS.get(typed) in choices else typed
    nearest = get_close_matches(meant, choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(choices) or "none"
    return ConfigError(f"unknown {what} {brief(given)}.{hint} Choices: {listed}.")
