"""A scenario's titles and variants have names, which a changed key must not make false."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from fedpoison.errors import ConfigError
from fedpoison.settings.keys import assign, canonical, show, value_at
from fedpoison.sweeps.plan.sweep import Sweep


def check_change(panels: Sequence[Sweep], key: str) -> None:
    """Raise a ConfigError if the key is what tells some panels, or some variants, apart."""
    _check_apart({panel.title: panel.settings for panel in panels}, key, "panels", "")
    for panel in panels:
        for axis, variants in panel.axes.items():
            if isinstance(variants, Mapping) and canonical(axis) != key:
                each = {str(name): panel.fixed({axis: name}).settings for name in variants}
                advice = f". To choose among them, give a list of names for {axis!r}"
                _check_apart(each, key, "variants", advice)


def retitled(title: str, panels: Sequence[Sweep], key: str, value: Any) -> str:
    """With the new name of a component, where it named the one that all these panels had."""
    old, *others = {_name(value_at(panel.settings, key)) for panel in panels}
    if others or old == "none" or not old[:1].isalpha():
        return title
    new = " or ".join(str(show(one)) for one in (value if isinstance(value, list) else [value]))
    return _as_word(old).sub(lambda _: new, title)


def _check_apart(named: Mapping[str, Mapping[str, Any]], key: str, what: str, advice: str) -> None:
    values = {name: value_at(settings, key) for name, settings in named.items()}
    if len({str(show(value)) for value in values.values()}) < 2:
        return
    called = [name for name, value in values.items() if _as_word(_name(value)).search(name)]
    rest = {name: str(show(_without(settings, key))) for name, settings in named.items()}
    twins = [
        name
        for name in named
        if any(
            rest[name] == rest[other] and show(values[name]) != show(values[other])
            for other in named
        )
    ]
    if false := called or twins:
        raise ConfigError(
            f"{key!r} cannot be changed here: it is what tells {what} such as {false[0]!r} "
            f"apart{advice}"
        )


def _without(settings: Mapping[str, Any], key: str) -> dict[str, Any]:
    return dict(sorted(assign(settings, key, None).items()))


def _name(value: Any) -> str:
    """Of a component without its parameters, or of a number as a title writes it."""
    shown = show(value)
    return f"{shown:,}" if isinstance(shown, int | float) else shown.partition("(")[0]


def _as_word(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w.,-]){re.escape(name or '?')}(?![\w-]|[.,]\d)", re.IGNORECASE)
