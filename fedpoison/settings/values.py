"""The kinds of value that a setting may hold."""

import re
import unicodedata
from fractions import Fraction
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
)

from fedpoison.errors import brief

MAX_COUNT = 10**15

_PERCENT = r"\s*([0-9]{1,9}(?:\.[0-9]{0,15})?|\.[0-9]{1,15})\s*%\s*"
_OVER_ROOT_N = r"(.+)/\s*(?:sqrt\s*\(\s*n\s*\)|√n)\s*"


def _not_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"input should be a number, not {value}")
    return value


def _countable(value: int) -> int:
    if value > MAX_COUNT:
        raise ValueError(f"a count is at most {MAX_COUNT:.0e}, not {brief(value)}")
    return value


Seed = Annotated[int, Field(ge=0), BeforeValidator(_not_bool)]
Count = Annotated[Seed, AfterValidator(_countable)]
PositiveCount = Annotated[int, Field(ge=1), BeforeValidator(_not_bool), AfterValidator(_countable)]
Iterations = Annotated[PositiveCount, Field(le=10_000)]  # of a rule, within one round
Steps = Annotated[PositiveCount, Field(le=10_000_000)]  # or rounds, or epochs
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_not_bool)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_not_bool)]

_FINITE: TypeAdapter[float] = TypeAdapter(Annotated[NonNegative, Field(allow_inf_nan=False)])


def _amount(value: Any) -> float | str:
    try:
        if isinstance(value, str) and (over := re.fullmatch(_OVER_ROOT_N, value, re.IGNORECASE)):
            return f"{_FINITE.validate_python(over[1].strip())}/sqrt(n)"
        return _FINITE.validate_python(value)
    except ValidationError:
        raise ValueError(
            f"give a number from 0, or one like '0.5/sqrt(n)', not {brief(value)}"
        ) from None


Amount = Annotated[float | str, BeforeValidator(_amount)]


def percent(given: object) -> Fraction | None:
    """The share that text such as "2.5%" stands for."""
    found = isinstance(given, str) and re.fullmatch(_PERCENT, given)
    return Fraction(found[1]) / 100 if found else None


def _count_or_percent(given: Any) -> int | str:
    if (share := percent(given)) is not None and share < 1:
        return "".join(given.split())
    if (isinstance(given, str) and "%" in given) or (isinstance(given, float) and 0 < given < 1):
        raise ValueError(f"give a count, or a share under 100% such as '20%', not {given!r}")
    return _COUNT.validate_python(given)


_COUNT: TypeAdapter[int] = TypeAdapter(Count)
CountOrPercent = Annotated[int | str, PlainValidator(_count_or_percent)]


def spelling(name: object) -> str:
    """A name as it is registered, however it was typed: `Fashion_MNIST` is `fashion-mnist`."""
    return str(name).strip().lower().replace("_", "-").replace(" ", "-")


Word = BeforeValidator(spelling)


def same_name(name: object) -> str:
    """Equal for names in a table that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()
