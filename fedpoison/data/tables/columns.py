"""From one column's cells to numbers, or to categories."""

import re

import numpy as np
import pandas as pd

from fedpoison.data.tables import units
from fedpoison.errors import ConfigError
from fedpoison.settings.values import same_name

_LARGEST = 1e100  # its square must not overflow
_TRUTH = {"true": 1.0, "false": 0.0}
# Also with a currency, a unit or odd marks: those are never made categories.
_NUMBER_LIKE = (
    r"[-+−(]?[$€£¥]?\s?[-+−]?[.,]?\d[\d.,'\s]*(?:e[-+−]?\d+)?"
    r"(?:\s?[$€£¥%]| [a-z]{1,3})?[-)]?|true|false"
)
_ROW_NAME = r"(.*[ _.-])?id|index|row|#|unnamed: 0"
_STRAIGHT = str.maketrans("‘’“”–—", "''\"\"--")  # what a word processor makes of typed marks
_ALL_DIFFERENT = 0.9
MANY = 10


def texts(column: pd.Series) -> pd.Series:
    """The filled cells, spelt alike wherever they mean the same."""
    filled = column.dropna()
    if pd.api.types.is_float_dtype(filled):
        return (filled + 0.0).map(_spelt)  # −0 is 0
    places, distinct = pd.factorize(filled.astype(str))
    names = [*map(same_name, distinct)]
    plainest = {name.translate(_STRAIGHT): name for name in sorted(names, reverse=True)}
    spelt = np.array([plainest[name.translate(_STRAIGHT)] for name in names], dtype=object)
    return pd.Series(spelt[places], filled.index, name=column.name)


def _spelt(number: float) -> str:
    """A whole number keeps every digit, since it may be a long code."""
    return f"{number:.0f}" if number % 1 == 0 else f"{number:.15g}"


def holds_numbers(column: pd.Series) -> bool:
    """Whether most of its cells look like numbers, with a unit or without."""
    return (
        pd.api.types.is_numeric_dtype(column)
        or mostly(column, f"{_NUMBER_LIKE}|{units.KNOWN}")
        or units.share_a_unit(texts(column).unique())
    )


def mostly(column: pd.Series, pattern: str) -> bool:
    """Whether it fits most cells, or most of many distinct values beside one common filler."""
    counts = texts(column).value_counts()
    matching = counts[[bool(re.fullmatch(pattern, str(text))) for text in counts.index]]
    return 2 * matching.sum() > counts.sum() or len(matching) > max(MANY, len(counts) / 2)


def numbers(column: pd.Series, file: str, advice: str) -> np.ndarray:
    """NaN where a cell is empty."""
    values = column
    if not pd.api.types.is_numeric_dtype(column):
        text = units.without_unit(texts(column), file).reindex(column.index)
        values = pd.to_numeric(text, errors="coerce").fillna(text.map(_TRUTH))
    wrong = ~(values.astype(float).abs() < _LARGEST) & column.notna()
    if wrong.any():
        # One word keeps a whole column as text, decimal commas and all: name the word.
        words = wrong & ~column.astype(str).str.fullmatch(r"\s*[-+−]?[\d.,\s]+(?:[eE][-+]?\d+)?\s*")
        raise refusal(column, words if words.any() else wrong, file, "a finite number", advice)
    return values.to_numpy(float, na_value=np.nan)


def refuse_codes(column: pd.Series, values: np.ndarray, file: str, *, is_label: bool) -> None:
    """Raise a ConfigError if cells that are one number may be meant as two codes.

    Amounts are typed as 2.5 and 2.50, but not as 7 and 07. A label of few values may be either.
    """
    if pd.api.types.is_numeric_dtype(column):
        return
    cells = pd.DataFrame({"text": texts(column), "value": pd.Series(values, column.index)})
    cells = cells.dropna().drop_duplicates()
    cells = cells[cells["text"].str.fullmatch(r"-?[\d.]+")]
    if not (is_label and len(cells) <= MANY):
        cells = cells[cells["text"].str.fullmatch(r"\d+")]
    twins = cells[cells.duplicated("value", keep=False)].sort_values("value", kind="stable")
    if len(twins):
        (row, one), (other_row, other) = twins["text"].head(2).items()
        advice = "ask for classes" if is_label else "give the column under `categories`"
        raise ConfigError(
            f"{file}: column {column.name!r} has {one!r} in row {row} and {other!r} in row "
            f"{other_row}. If they are one number, write them alike. If they are codes, {advice}"
        )


def refusal(column: pd.Series, wrong: pd.Series, file: str, kind: str, advice: str) -> ConfigError:
    """The error that names the first wrong cell."""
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
    return len(text) >= MANY and text.nunique() > _ALL_DIFFERENT * len(text)


def counts_up(values: np.ndarray) -> bool:
    """Whether it holds each of a run of whole numbers once."""
    distinct = len(np.unique(values)) == len(values)
    return distinct and not (values % 1).any() and np.ptp(values) < len(values)


def names_rows(column: pd.Series) -> bool:
    """Whether it is called an id, and has a whole number or a word of its own for each row."""
    name = same_name(column.name)
    called_so = bool(re.fullmatch(_ROW_NAME, name))
    if not (called_so or name.endswith("id")) or column.nunique() < len(column):
        return False
    if not pd.api.types.is_numeric_dtype(column):
        return name.endswith("id") and called_so
    values = column.to_numpy(float)
    return counts_up(values) or (called_so and not (values % 1).any())


def refuse_empty(column: pd.Series, file: str) -> None:
    """Raise a ConfigError that names the first row without a value."""
    if (empty := column.isna()).any():
        others = f", and in {empty.sum() - 1:,} more" if empty.sum() > 1 else ""
        raise ConfigError(
            f"{file}: column {column.name!r} has no value in row {empty.idxmax()}{others}"
        )
