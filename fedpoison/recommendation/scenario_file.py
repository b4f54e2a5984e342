"""Settings as the text of a scenario file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from fedpoison.data import Arrays, Data, Table
from fedpoison.errors import ConfigError
from fedpoison.settings import Component, Settings, parsing
from fedpoison.settings.component import has_users_code
from fedpoison.settings.keys import canonical, show
from fedpoison.sweeps.plan.paths import relative_to


class _OnlyInPython(Exception):
    pass


def written(settings: Mapping[str, Any], folder: Path | None) -> str:
    """For a file in that folder, or else in the current one. A comment names what is left out."""
    plain, lacking = {}, []
    for key, value in settings.items():
        try:
            if value is not None:
                plain[canonical(key)] = _plain(value)
        except (_OnlyInPython, ConfigError):
            lacking.append(canonical(key))
    if folder is not None:
        plain = relative_to(Path(os.path.relpath(Path.cwd(), folder.resolve())), plain)
    comments = [
        f"# `{key}` was a Python object. Add it here, as in 'mine.py:{key}'.\n" for key in lacking
    ]
    return "".join(comments) + tomli_w.dumps(plain).strip()


def _plain(value: Any) -> Any:
    if isinstance(value, bool | int | float | str):
        return str(value) if isinstance(value, str) else value
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, Mapping):
        table = {str(key): _plain(item) for key, item in value.items() if item is not None}
        if isinstance(name := table.get("name"), str) and len(parsing.links(name)) == 1:
            table = (parsing.call(name) or {"name": name}) | {
                key: item for key, item in table.items() if key != "name"
            }
        return table["name"] if [*table] == ["name"] else table
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, Table) and (reading := value._reading):
        where = {"name": "table", "path": reading.file, "label": reading.label}
        return _plain(reading.options._as_given() | where)
    if not isinstance(value, Settings) or isinstance(value, Arrays) or has_users_code(value):
        raise _OnlyInPython
    if isinstance(value, Data):
        return _plain({"name": value.label(), **value._as_given()})
    return show(value) if isinstance(value, Component) else _plain(value.describe())
