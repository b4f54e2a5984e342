"""Amounts that are written with a unit or a currency, such as 26kg and USD 26."""

import re
from collections import Counter
from collections.abc import Iterable

import pandas as pd

from fedpoison.errors import ConfigError

# Letters before a number are a currency only if they are listed: A11 and "ward 3" are codes.
_PLAIN_CURRENCY = r"(?:[a-z]{0,3}[$¢£¥\u20a0-\u20bf]|usd|eur|gbp|jpy|cny|chf)"
_CURRENCY = (
    rf"(?:{_PLAIN_CURRENCY}|rmb|cad|aud|nzd|hkd|sgd|inr|krw|sek|nok|dkk|pln|czk|huf|ron|rub|uah|try"
    r"|brl|mxn|ars|clp|cop|zar|ngn|kes|egp|aed|sar|ils|idr|myr|thb|php|vnd|twd|pkr|bdt|rs\.|rs |kr)"
)
_UNIT = r"(?:%|°[cf]?|kg|mg|km|cm|mm|ml|lbs?|oz|mmhg|bpm|kcal|kwh|mph)"
_DIGITS = r"[.,]?\d(?:[\d.,' ]*\d)?(?:e[-+]?\d+)?"
_AMOUNT = re.compile(
    rf"(?P<sign>[-+]?)(?P<before>{_CURRENCY})? ?(?P<number>[-+]?{_DIGITS}) ?"
    r"(?P<after>[^\d\s.,+-]\D{0,15}[23]?)?"
)
_ORDINAL = ("st", "nd", "rd", "th")
_MANY = 10

KNOWN = rf"[-+]?{_PLAIN_CURRENCY} ?[-+]?{_DIGITS}|[-+]?{_DIGITS} ?(?:{_UNIT}|{_PLAIN_CURRENCY})"
"""A pattern for an amount in a unit or currency that needs no other cell to confirm it."""


def share_a_unit(distinct: Iterable[str]) -> bool:
    """Whether many different cells, and most of them, are numbers with the same unit."""
    units = [_parts(text)[1] for text in distinct]
    counts = Counter(unit for unit in units if unit and unit not in _ORDINAL)
    return max(counts.values(), default=0) > max(_MANY, len(units) / 2)


def without_unit(text: pd.Series, file: str) -> pd.Series:
    """The cells as plain numbers, if most have a unit. Those that are no amounts stay as they are.

    `text` has only filled cells, as `columns.texts` spells them.
    """
    parts = {cell: _parts(cell) for cell in text.unique()}
    if not any(unit for _, unit in parts.values()):
        return text
    digits = text.map({cell: number for cell, (number, _) in parts.items()}).dropna()
    units = text[digits.index].map({cell: unit for cell, (_, unit) in parts.items()})
    usual = units.mode()[0]
    if not usual:
        return text
    if (other := units != usual).any():
        row, like = other.idxmax(), (~other).idxmax()
        raise ConfigError(
            f"{file}: column {text.name!r} has {text[like]!r} in row {like}, but {text[row]!r} in "
            f"row {row}. Give every cell the same unit, or give the column under `categories`"
        )
    return _with_points(digits, file).reindex(text.index).fillna(text)


def _parts(text: str) -> tuple[str | None, str]:
    """A cell's number and its unit, of which a plural does not count."""
    if not (found := _AMOUNT.fullmatch(text.replace("−", "-"))):
        return None, ""
    unit = ((found["before"] or "") + (found["after"] or "")).replace(" ", "").rstrip(".")
    return found["sign"] + found["number"], unit.removesuffix("s") if len(unit) > 2 else unit


def _with_points(digits: pd.Series, file: str) -> pd.Series:
    """Numbers may have decimal points or decimal commas, if only one of the two fits them all."""
    readings = []
    for decimal, thousands in ((".", ","), (",", ".")):
        grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}' ]\d{{3}})+"
        if digits.str.fullmatch(rf"[-+]?(?:\d*|{grouped})(?:[{decimal}]\d+)?(?:e[-+]?\d+)?").all():
            plain = digits.str.replace(f"[{thousands}' ]", "", regex=True)
            readings.append(plain.str.replace(decimal, "."))
    if not readings or not readings[0].equals(readings[-1]):
        row = digits.str.contains("[.,]").idxmax()
        raise ConfigError(
            f"{file}: in column {digits.name!r}, does {digits[row]!r} have decimals or thousands? "
            "Save the column as plain numbers, without the unit and thousands separators"
        )
    return readings[0]
