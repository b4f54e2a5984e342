"""The sources that attack, where the user names them."""

from numbers import Integral
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator, TypeAdapter, ValidationError

from fedpoison.data import Data
from fedpoison.data.partitions import Partition
from fedpoison.data.partitions.groups import ByGroup
from fedpoison.errors import ConfigError, brief, unknown
from fedpoison.settings.values import same_name

_BOOL: TypeAdapter[bool] = TypeAdapter(bool)


def names_sources(value: Any) -> bool:
    """Whether it is a list of sources' numbers or names."""
    if not isinstance(value, list | tuple | range | np.ndarray) or not len(value):
        return False
    return all(isinstance(one, Integral | str) and not isinstance(one, bool) for one in value)


def _read(given: Any) -> bool | tuple[int | str, ...]:
    if names_sources(given):
        return tuple(str(one) if isinstance(one, str) else int(one) for one in given)
    try:
        return _BOOL.validate_python(given)
    except ValidationError:
        raise ConfigError(
            "compromised must be true, false or a list of sources, such as [0, 3] or ['north'], "
            f"not {brief(given)}"
        ) from None


Compromised = Annotated[bool | tuple[int | str, ...], PlainValidator(_read)]


def numbered(
    given: Compromised, data: Data, partition: Partition, sources: int | None
) -> tuple[int, ...]:
    """The numbers of those that are named, from 0."""
    if isinstance(given, bool) or sources is None:
        return ()
    groups = data.grouping() if isinstance(partition, ByGroup) else None
    names = groups.names if groups else []
    places = {same_name(name): place for place, name in enumerate(names)}
    places |= {name: place for place, name in enumerate(names)}
    numbers = tuple(_number(one, places, names, sources) for one in given)
    if len(set(numbers)) < len(numbers):
        raise ConfigError(f"compromised = {brief(list(given))} names a source twice")
    return numbers


def _number(given: int | str, places: dict[str, int], names: list[str], sources: int) -> int:
    place = places.get(str(given), places.get(same_name(str(given))))
    if isinstance(given, int) and 0 <= given < sources:
        if place not in (None, given):
            raise ConfigError(
                f"compromised = [{given}] may mean the source named '{given}', or the one of that "
                f"number, '{names[given]}': give its name, in quotes"
            )
        return given
    if place is not None:
        return place
    if names and isinstance(given, str):
        raise unknown("source", given, names)
    raise ConfigError(f"there is no source {given!r}: their numbers run from 0 to {sources - 1}")
