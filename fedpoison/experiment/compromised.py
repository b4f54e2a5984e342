"""The sources that attack, where the user names them."""

from numbers import Integral
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator, TypeAdapter, ValidationError

from fedpoison.data import Data
from fedpoison.data.partitions import Partition
from fedpoison.data.partitions.groups import ByGroup
from fedpoison.data.source_names import source_numbers
from fedpoison.errors import ConfigError, brief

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
    numbers = source_numbers(given, groups.names if groups else [], sources)
    if len(set(numbers)) < len(numbers):
        raise ConfigError(f"compromised = {brief(list(given))} names a source twice")
    return numbers
