"""Settings as users type them on one line: `rounds=50`, `[cwtm,cwmed]` or `clipmean(radius=2)`."""

import re
import tomllib
from collections.abc import Sequence
from typing import Any

from fedpoison.errors import ConfigError


def override(text: str) -> tuple[str, Any]:
    key, equals, rest = text.partition("=")
    if not (key.strip() and equals and rest.strip()):
        raise ConfigError(f"expected KEY=VALUE, not {text!r}")
    return key.strip(), value(rest)


def components(options: Sequence[str]) -> list[Any]:
    """From repeated options, each of which may hold several with commas between."""
    return [value(item) for option in options for item in _items(option)]


def value(text: str) -> Any:
    """A TOML value, whose strings may have lost their quotes to the shell, or `name(key=value)`."""
    text = text.strip()
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        pass
    if text.startswith("[") and text.endswith("]"):
        return components([text[1:-1]])
    if text.startswith("{") and text.endswith("}"):
        return dict(map(override, _items(text[1:-1])))
    return call(text) or (None if text.lower() == "none" else text)


def call(text: str) -> dict[str, Any] | None:
    """The table that `name(key=value)` stands for. The name may be a chain, or a file's class."""
    found = re.fullmatch(r"((?:.*?[:+])??[\w -]+)\((.*)\)", text.strip())
    if not found:
        return None
    return {"name": found[1].strip(), **dict(map(override, _items(found[2])))}


def _items(text: str) -> list[str]:
    """Split at the commas that no bracket holds."""
    items, depth = [""], 0
    for letter in text:
        depth += (letter in "([{") - (letter in ")]}")
        if letter == "," and not depth:
            items.append("")
        else:
            items[-1] += letter
    return [item for item in items if item.strip()]
