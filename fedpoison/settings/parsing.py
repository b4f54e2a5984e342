"""Settings as users type them on one line: `rounds=50`, `[cwtm,cwmed]` or `clipmean(radius=2)`."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

from fedpoison.errors import ConfigError, brief

MAX_DEPTH = 32  # of brackets, tables and dotted keys
MAX_LINKS = 16  # of a chain

_NAMES = (re.compile(r"\s*[\w -]+"), re.compile(r".*?\.py:\w+\s*"))


class Bracketed(str):
    """A chain's name, typed with brackets after its last link, which has first claim on them."""


def override(text: str) -> tuple[str, Any]:
    """The key and the value of `KEY=VALUE`."""
    key, equals, rest = text.partition("=")
    if not (key.strip() and equals and rest.strip()):
        raise ConfigError(f"expected KEY=VALUE, not {brief(text)}")
    return key.strip(), value(rest)


def components(options: Sequence[str]) -> list[Any]:
    """From repeated options, each of which may hold several with commas between."""
    return [value(item) for option in options for item in items(option)]


def value(text: str) -> Any:
    """A TOML value, whose strings may have lost their quotes to the shell, or `name(key=value)`."""
    text = text.strip()
    _within_depth(max(_depths(text), default=0), "brackets")
    try:
        read = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        pass
    else:
        check_depth(read)
        return read
    if text.startswith("[") and text.endswith("]"):
        return components([text[1:-1]])
    if text.startswith("{") and text.endswith("}"):
        return _table(text)
    return call(text) or (None if text.lower() == "none" else text)


def call(text: str) -> dict[str, Any] | None:
    """The table that `name(key=value)` stands for. The name may be a chain, or a file's class.

    None if there are no brackets, or if a link before the last has its own.
    """
    *earlier, (_, brackets) = map(split_brackets, links(text))
    if not brackets or any(value for _, value in earlier):
        return None
    name = text.strip().removesuffix(brackets).strip()
    parameters = _table(brackets)
    return {"name": Bracketed(name) if earlier else name, **parameters}


def links(text: str) -> list[str]:
    """The parts of a chain such as `bucketing(size=3)+cwtm`. A file's path may hold a + too."""
    found: list[str] = []
    while (end := _link_end(text)[1]) < len(text):
        found.append(text[:end].strip())
        check_links(len(found) + 1)
        text = text[end + 1 :]
    return [*found, text.strip()]


def split_brackets(link: str) -> tuple[str, str]:
    """`cwtm(f=2)` is `cwtm` and `(f=2)`."""
    start = _link_end(link)[0]
    return link[:start].strip(), link[start:].strip()


def check_links(count: int) -> None:
    """Refuse a chain that is too long."""
    if count > MAX_LINKS:
        raise ConfigError(f"a chain has at most {MAX_LINKS} links")


def check_depth(settings: Any) -> None:
    """Of tables and lists within each other, before anything recurses into them."""
    level, depth = [settings], 0
    while level := [item for item in level if isinstance(item, dict | list | tuple)]:
        _within_depth(depth := depth + 1, "tables and lists")
        level = [item for own in level for item in (own.values() if isinstance(own, dict) else own)]


def check_key(key: str) -> None:
    """Refuse a dotted key with too many parts."""
    _within_depth(key.count(".") + 1, "a dotted key's parts")


def _table(bracketed: str) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, given in map(override, items(bracketed[1:-1])):
        if key in table:
            raise ConfigError(f"{brief(key)} is given twice in {brief(bracketed)}")
        table[key] = given
    return table


def _within_depth(depth: int, what: str) -> None:
    if depth > MAX_DEPTH:
        raise ConfigError(f"{what} may be nested at most {MAX_DEPTH} deep")


def _link_end(text: str) -> tuple[int, int]:
    """Where the first link's name ends, and where its brackets do."""
    for pattern in _NAMES:
        if not (name := pattern.match(text)):
            continue
        start = end = name.end()
        if text.startswith("(", start):
            closed = (place for place, depth in enumerate(_depths(text[start:]), 1) if not depth)
            end += next(closed, 0)
        if after := re.match(r"\s*(?=\+(?!\+)|\Z)", text[end:]):
            return start, end + after.end()
    return len(text), len(text)


def _depths(text: str) -> Iterator[int]:
    """How many brackets are open after each letter."""
    return accumulate((letter in "([{") - (letter in ")]}") for letter in text)


def items(text: str) -> list[str]:
    """Split at the commas that no bracket holds."""
    commas = [
        place for place, depth in enumerate(_depths(text)) if text[place] == "," and not depth
    ]
    parts = (text[start + 1 : stop] for start, stop in pairwise([-1, *commas, len(text)]))
    return [item for item in parts if item.strip()]
