"""Dotted keys, such as `model.dim`, into nested settings."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations
from numbers import Real
from typing import Any

from torch import Tensor

from fedpoison.errors import ConfigError, brief
from fedpoison.settings import Component, Settings, chain_of, parsing
from fedpoison.settings.plugins.digests import digest

POOLED = "pooled"  # what no `sources` is called: each datum is a participant
_SHOWN = 100  # the longest list that is written out


def canonical(key: str) -> str:
    """A key as the code spells it, however it was typed."""
    return key.strip().lower().replace("-", "_").replace(" ", "_")


def assign(settings: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    """A copy of `settings` with one value changed. A name on the way becomes a table."""
    parsing.check_key(key)
    head, _, rest = key.partition(".")
    head = next((typed for typed in settings if canonical(typed) == head), head)
    if rest:
        value = assign(_as_table(settings.get(head)), rest, value)
    return {**settings, head: value}


def value_at(settings: Mapping[str, Any], key: str) -> Any:
    """What some settings give for a dotted key, or None."""
    head, _, rest = key.partition(".")
    value = next((given for typed, given in settings.items() if canonical(typed) == head), None)
    if not rest or value is None:
        return value
    called = parsing.call(value) if isinstance(value, str) else None
    return value_at(
        dict(value) if isinstance(value, Settings) else called or _as_table(value), rest
    )


def _as_table(component: Any) -> Mapping[str, Any]:
    if isinstance(component, Mapping):
        return component
    if isinstance(component, Settings):
        return {"name": component} if isinstance(component, Component) else component.describe()
    return {} if component is None else {"name": component}


def _given(link: Component) -> dict[str, Any]:
    given = link.model_fields_set - {*link.unshown, link.wraps}
    return {key: value for key, value in link if key in given and value != {}}


def _chain(component: Component) -> str:
    """With one pair of brackets, unless that would hide which link a parameter belongs to."""
    links = chain_of(component)
    given = [_given(link) for link in links]
    merged = {key: value for parameters in given for key, value in parameters.items()}
    clear = all(parameters.items() <= merged.items() for parameters in given[:-1]) and not any(
        (type(link).model_fields.keys() & later) - {"f"}
        for (link, _), (_, later) in combinations(zip(links, given, strict=True), 2)
    )
    if clear:
        return show({"name": component.title, **merged})
    names = [*(link.label() for link in links[:-1]), links[-1].title]
    return "+".join(
        show({"name": name, **parameters}) for name, parameters in zip(names, given, strict=True)
    )


def _short(name: str, files: bool) -> str:
    """Of `folder/file.py:Name`. Nearly every Flower client is `app`, so that goes by its file."""
    if not files and not name.endswith(".py:app"):
        return re.sub(r".*\.py:", "", name)
    in_file = re.sub(r".*[/\\]", "", name)
    return in_file if files else in_file.removesuffix(".py:app")


def label_of(key: str, value: Any) -> str | None:
    """What a user calls a rule or an attack, as in `{"Ours": rule}`."""
    if key not in ("strategy", "attack") or not isinstance(value, Mapping) or len(value) != 1:
        return None
    ((label, spec),) = value.items()
    return None if canonical(str(label)) == "name" or isinstance(spec, Real) else str(label)


def unlabelled(key: str, value: Any) -> Any:
    """A key's value, without any label."""
    return value if label_of(key, value) is None else next(iter(value.values()))


def labels(what: str, values: Sequence[Any]) -> list[Any]:
    """What a table calls each of some values. Two that differ never share a cell."""
    names = [label_of(what, value) or show(value) for value in values]
    if what == "sources":
        names = [POOLED if str(name).lower() == "none" else name for name in names]
    counts, numbered = Counter(names), Counter[str]()
    seen = set()
    for place, (name, value) in enumerate(zip(names, values, strict=True)):
        if counts[name] == 1:
            continue
        if (identity := (name, isinstance(value, Real) or digest(value))) in seen:
            raise ConfigError(f"{what} {brief(name)} is given twice")
        seen.add(identity)
        name = label_of(what, value) or show(value, files=True)
        numbered[name] += 1
        names[place] = f"{name} #{numbered[name]}" if numbered[name] > 1 else name
    return names


def show(value: Any, *, files: bool = False) -> Any:
    """A swept value as one table cell: `{"name": "cwtm", "f": 2}` is `cwtm(f=2)`."""
    if isinstance(value, Component):
        return _chain(value)
    if isinstance(value, Settings):
        value = value.describe()
    if isinstance(value, Mapping) and any(isinstance(item, Tensor) for item in value.values()):
        return "state dict" if "name" not in value else show(value["name"])
    if isinstance(value, list | tuple) and len(value) > _SHOWN:
        return f"[{len(value):,} values]"
    if isinstance(value, Mapping):
        parameters = ", ".join(f"{key}={show(v)}" for key, v in value.items() if key != "name")
        name = show(value.get("name", ""), files=files)
        return f"{name}({parameters})" if name and parameters else name or parameters
    if isinstance(value, list | tuple):
        return f"[{', '.join(str(show(item)) for item in value)}]"
    if isinstance(value, str):
        return "+".join(
            _short(name, files) + brackets
            for name, brackets in map(parsing.split_brackets, parsing.links(value))
        )
    if value is None or isinstance(value, Real):
        return "none" if value is None else value.item() if hasattr(value, "item") else value
    if isinstance(value, type) and issubclass(value, Component):
        return value.label()
    return getattr(value, "__name__", type(value).__name__)
