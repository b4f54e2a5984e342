"""From one column's cells to numbers, or to categories."""

import re
from functools import partial

import numpy as np
import pandas as pd

from fedpoison.errors import ConfigError
from fedpoison.settings.values import same_name

_LARGEST = 1e100  # its square must not overflow
_TRUTH = {"true": 1.0, "false": 0.0}
# Also with a currency, a unit or odd marks: those are refused, and never made categories.
_NUMBER_LIKE = (
    r"[-+−(]?[$€£¥]?\s?[-+−]?[.,]?\d[\d.,'\s]*(?:e[-+−]?\d+)?"
    r"(?:\s?[$€£¥%]| [a-z]{1,3})?\)?|true|false"
)
_DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](?:\d\d?|[a-z]{3,9})[-/. ]\d{4}|\d\d?/\d\d?/\d\d"
    r"|[a-z]{3,9} \d\d?,? \d{4})(?:[ t]\d\d?:\d\d.*)?"
)
_ALL_DIFFERENT, _ENOUGH = 0.9, 10


def texts(column: pd.Series) -> pd.Series:
    """The filled cells, spelt alike wherever they mean the same."""
    filled = column.dropna()
    if pd.api.types.is_float_dtype(filled):
        return (filled + 0.0).map("{:.15g}".format)  # −0 is 0
    places, distinct = pd.factorize(filled.astype(str))
    return pd.Series(np.array([*map(same_name, distinct)], dtype=object)[places], filled.index)


def holds_numbers(column: pd.Series) -> bool:
    """Whether most of its cells look like numbers."""
    return pd.api.types.is_numeric_dtype(column) or _mostly(column, _NUMBER_LIKE)


def holds_dates(column: pd.Series) -> bool:
    """Whether most of its cells look like dates."""
    return not pd.api.types.is_numeric_dtype(column) and _mostly(column, _DATE)


def _mostly(column: pd.Series, pattern: str) -> bool:
    """Of its cells, or of many distinct values among which one filler is common."""
    counts = texts(column).value_counts()
    matching = counts[[bool(re.fullmatch(pattern, str(text))) for text in counts.index]]
    return 2 * matching.sum() > counts.sum() or len(matching) > max(_ENOUGH, len(counts) / 2)


def numbers(column: pd.Series, file: str, advice: str) -> np.ndarray:
    """NaN where a cell is empty."""
    values = column
    if not pd.api.types.is_numeric_dtype(column):
        text = texts(column).reindex(column.index)
        values = pd.to_numeric(text, errors="coerce").fillna(text.map(_TRUTH))
    wrong = ~(values.astype(float).abs() < _LARGEST) & column.notna()
    if wrong.any():
        # One word keeps a whole column as text, decimal commas and all: name the word.
        words = wrong & ~column.astype(str).str.fullmatch(r"\s*[-+−]?[\d.,\s]+(?:[eE][-+]?\d+)?\s*")
        raise _refusal(column, words if words.any() else wrong, file, "a finite number", advice)
    return values.to_numpy(float, na_value=np.nan)


def days(column: pd.Series, file: str, advice: str) -> np.ndarray:
    """Since 1970. Where day and month are both numbers, some date must tell which comes first."""
    text = texts(column).reindex(column.index).str.upper()
    if (wrong := ~text.str.fullmatch(_DATE, case=False, na=True).astype(bool)).any():
        raise _refusal(column, wrong, file, "a date", advice)
    pairs = text.str.extract(r"^(\d\d?)[-/. ](\d\d?)[-/. ]").astype(float).dropna()
    day_first, month_first = (pairs > 12).any()
    if len(pairs) and day_first == month_first:
        raise ConfigError(
            f"{file}: in column {column.name!r}, is the day or the month first in "
            f"{column[pairs.index[0]]!r}? Save dates like 2024-01-31, {advice}"
        )
    read = partial(pd.to_datetime, format="mixed", errors="coerce", utc=True)
    dates = read(text).mask(
        text.index.isin(pairs.index), read(text[pairs.index], dayfirst=day_first)
    )
    if (wrong := dates.isna() & column.notna()).any():
        raise _refusal(column, wrong, file, "a date", advice)
    return ((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(float)


def _refusal(column: pd.Series, wrong: pd.Series, file: str, kind: str, advice: str) -> ConfigError:
    row = wrong.idxmax()
    return ConfigError(
        f"{file}: column {column.name!r}, row {row} holds {str(column[row])!r}, not {kind}. "
        f"Mend the cell; {advice}"
    )


def categories(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's place among the sorted categories, or −1 where it is empty, and those."""
    text = texts(column).str.replace(r"(?<=\w)\.$", "", regex=True)  # as at a sentence's end
    by = column.dropna() if pd.api.types.is_numeric_dtype(column) else text
    names = list(text[by.sort_values().index].unique())
    return pd.Index(names).get_indexer(text.reindex(column.index)), names


def is_id(column: pd.Series) -> bool:
    """Whether nearly each row that it fills has a category of its own."""
    text = texts(column)
    return len(text) >= _ENOUGH and text.nunique() > _ALL_DIFFERENT * len(text)


def numbers_rows(name: str, values: np.ndarray) -> bool:
    """Whether a column only numbers the rows, as an id does."""
    if (values % 1).any() or len(np.unique(values)) < len(values):
        return False
    return np.ptp(values) < len(values) or bool(re.search(r"(^|[ _])id$", same_name(name)))


def refuse_empty(column: pd.Series, file: str) -> None:
    """Raise a ConfigError that names the first row without a value."""
    if (empty := column.isna()).any():
        others = f", and in {empty.sum() - 1:,} more" if empty.sum() > 1 else ""
        raise ConfigError(
            f"{file}: column {column.name!r} has no value in row {empty.idxmax()}{others}"
        )
