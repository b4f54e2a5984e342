"""The key `metrics`: what is measured besides the usual."""

from collections.abc import Callable, Mapping
from typing import Any

from fedpoison.errors import ConfigError, brief
from fedpoison.metrics.own import BY_CLASS
from fedpoison.settings import plugins
from fedpoison.settings.keys import canonical

OwnMetrics = dict[str, Callable[..., Any] | None]
"""Functions of (outputs, labels), by name. BY_CLASS is built in, and has none."""


def own_metrics(spec: Any) -> OwnMetrics | None:
    """From a table by name, or a list in which each goes by its own name."""
    if spec is None or (isinstance(spec, str) and canonical(spec) == "none"):
        return None
    listed = spec if isinstance(spec, list | tuple) else [spec]
    pairs = (
        spec.items()
        if isinstance(spec, Mapping)
        else [(_name(metric), metric) for metric in listed]
    )
    found: OwnMetrics = {}
    for name, given in pairs:
        if name in found:
            raise ConfigError(f"two metrics are named {name!r}: give a table, with a name for each")
        built_in = name == BY_CLASS and given in (None, True, BY_CLASS)
        found[name] = None if built_in else _function(name, given)
    return found or None


def _name(given: Any) -> str:
    if isinstance(given, str):
        return given.rpartition(":")[2] if plugins.is_reference(given) else given
    return str(getattr(given, "name", None) or getattr(given, "__name__", type(given).__name__))


def _function(name: Any, given: Any) -> Callable[..., Any]:
    loaded = plugins.load_reference(given) if plugins.is_reference(given) else given
    if isinstance(loaded, type):
        with plugins.explained(f"metric {name!r}", loaded):
            loaded = loaded()
    if not callable(loaded):
        raise ConfigError(
            f"metric {brief(name)} must be a function of (outputs, labels), a file's such as "
            f"'mine.py:f1', or {BY_CLASS!r}, not {brief(given)}"
        )
    return loaded
