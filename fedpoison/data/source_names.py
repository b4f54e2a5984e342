"""Sources as a user names them."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from fedpoison.errors import ConfigError, unknown
from fedpoison.settings.values import same_name


def source_numbers(given: Sequence[int | str], names: list[str], sources: int) -> tuple[int, ...]:
    """From their numbers, which count from 0, or from their `names`."""
    places = {same_name(name): place for place, name in enumerate(names)}
    places |= {name: place for place, name in enumerate(names)}
    return tuple(_number(one, places, names, sources) for one in given)


def _number(given: Any, places: dict[str, int], names: list[str], sources: int) -> int:
    place = places.get(str(given), places.get(same_name(str(given))))
    if isinstance(given, Integral) and 0 <= int(given) < sources:
        if place not in (None, given):
            raise ConfigError(
                f"source {given} may be the one named '{given}', or the one of that "
                f"number, '{names[int(given)]}': give its name, in quotes"
            )
        return int(given)
    if place is not None:
        return place
    if names and isinstance(given, str):
        raise unknown("source", given, names)
    raise ConfigError(f"there is no source {given!r}: their numbers run from 0 to {sources - 1}")
