"""The paths in a scenario file start at its own folder, in tables and in brackets alike."""

from pathlib import Path
from typing import Any

from fedpoison.errors import ConfigError
from fedpoison.settings import parsing, plugins, spelling
from fedpoison.settings.keys import canonical

TABLE_PATH = "table.path"
_HOLD_A_MODEL = ("target", "start", "near")


def is_table(data: Any) -> bool:
    """Whether these settings are of a table's data, however they are written."""
    if isinstance(data, str):
        return spelling(parsing.split_brackets(data)[0]) == "table"
    pairs = data.items() if isinstance(data, dict) else ()
    return any(canonical(key) == "name" and is_table(name) for key, name in pairs)


def relative_to(folder: Path, value: Any, key: str = "") -> Any:
    """The settings under `key`, with `folder` before each path."""
    if isinstance(value, dict):
        prefix = "table." if is_table(value) else ""
        return {key: relative_to(folder, item, prefix + key) for key, item in value.items()}
    if isinstance(value, list):
        return [relative_to(folder, item, key) for item in value]
    if not isinstance(value, str):
        return value
    holds_model = canonical(key).rpartition(".")[2] in _HOLD_A_MODEL
    if (holds_model and "." in value) or canonical(key) == TABLE_PATH:
        return str(folder / Path(value).expanduser())
    try:
        return _in_a_chain(folder, value)
    except ConfigError:  # it is plain text, or its own key will say what is wrong
        return value


def _in_a_chain(folder: Path, text: str) -> Any:
    """A link whose brackets hold a path becomes a table, since a folder's name may hold commas."""
    typed = parsing.links(text)
    links = [_in_a_link(folder, link) for link in typed]
    if links == typed:
        return text
    if all(isinstance(link, str) for link in links):
        return "+".join(links)
    if called := parsing.call(text):  # whose one pair of brackets may serve several links
        return relative_to(folder, called)
    return {"name": links}


def _in_a_link(folder: Path, link: str) -> Any:
    name, brackets = parsing.split_brackets(link)
    placed = str(folder / Path(name).expanduser()) if plugins.is_reference(name) else name
    called = parsing.call(link) if brackets else None
    if called and (moved := relative_to(folder, called)) != called | {"name": placed}:
        return moved
    return link if placed == name else placed + brackets
