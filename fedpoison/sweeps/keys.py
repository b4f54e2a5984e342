"""Dotted keys, such as `model.dim`, into nested settings."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from fedpoison import plugins
from fedpoison.settings import Component, Settings


def canonical(key: str) -> str:
    return key.strip().lower().replace("-", "_").replace(" ", "_")


def assign(settings: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    """A copy of `settings` with one value changed. A name on the way becomes a table."""
    head, _, rest = key.partition(".")
    head = next((typed for typed in settings if canonical(typed) == head), head)
    if rest:
        value = assign(_as_table(settings.get(head)), rest, value)
    return {**settings, head: value}


def _as_table(component: Any) -> Mapping[str, Any]:
    if isinstance(component, Mapping):
        return component
    if isinstance(component, Settings):
        return {"name": component} if isinstance(component, Component) else component.describe()
    return {} if component is None else {"name": component}


def _given(component: Component) -> dict[str, Any]:
    given = component.model_fields_set - {*component.unshown, component.wraps}
    inner = _given(getattr(component, component.wraps)) if component.wraps else {}
    return {key: value for key, value in component if key in given and value != {}} | inner


def show(value: Any) -> Any:
    """A swept value as one table cell: `{"name": "cwtm", "f": 2}` is `cwtm(f=2)`."""
    if isinstance(value, Component):
        value = {"name": value.title, **_given(value)}
    if isinstance(value, Mapping):
        parameters = ", ".join(f"{key}={show(v)}" for key, v in value.items() if key != "name")
        name = show(value.get("name", ""))
        return f"{name}({parameters})" if name and parameters else name or parameters
    if isinstance(value, list | tuple):
        return f"[{', '.join(str(show(item)) for item in value)}]"
    if isinstance(value, str):
        return "+".join(link.rpartition(".py:")[2] for link in plugins.links(value))
    if value is None or isinstance(value, Real):
        return "none" if value is None else value.item() if hasattr(value, "item") else value
    if isinstance(value, type) and issubclass(value, Component):
        return value.label()
    return getattr(value, "__name__", type(value).__name__)
