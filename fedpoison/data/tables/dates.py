"""From a column of dates to a count of days."""

from functools import partial

import numpy as np
import pandas as pd

from fedpoison.data.tables.columns import MANY, mostly, refusal, texts
from fedpoison.errors import ConfigError

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY, _PADDED = r"\d\d?(?:st|nd|rd|th|\.)?", r"(?:0[1-9]|[12]\d|3[01])"
_FORMS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",  # 2023-05-04
    r"\d\d?[-/. ](?:\d\d?|[a-z]{3,9})[-/. ]\d{4}",  # 4.5.2023, 4 May 2023
    r"\d\d?/\d\d?/\d\d",  # 4/5/23
    rf"{_PADDED}[-.]{_PADDED}[-.]\d\d",  # 04.05.23, but not a version such as 1.2.10
    r"[a-z]{3,9} \d\d?,? \d{4}",  # May 4, 2023
    rf"{_DAY}[-/. ]?{_MONTH},?[-/ ]?(?:\d\d)?\d\d",  # 04-May-23, 04May2023, 4th May, 2023
    rf"{_MONTH}[-/ ]{_DAY},?[-/ ](?:\d\d)?\d\d",  # May-04-23, Sept. 4th, 2023
    rf"\d{{4}}[-/. ]{_MONTH}[-/ ]\d\d?",  # 2023-May-04
)
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_DATE = rf"(?:{_WEEKDAY})?(?:{'|'.join(_FORMS)})(?:(?:,? |t)\d\d?:\d\d.*)?"
_WHOLE_MONTH = rf"(?:19|20)\d\d[-/](?:0[1-9]|1[0-2])|(?:{_MONTH}[- ]|\d\d?/)(?:19|20)\d\d"
_SHORT_YEAR = rf"^({_DAY}(?:[-/.]\d\d?[-/.]|[-/. ]?{_MONTH},?[-/ ]?)|{_MONTH}[-/ ]{_DAY},?[-/ ])"
_SHORT_YEAR += r"(\d\d)((?:[ ,t].*)?)$"
_LAST_YEAR = 2049  # that two digits can stand for


def holds_dates(column: pd.Series) -> bool:
    """Whether most of its cells look like dates. A few whole months are categories."""
    if pd.api.types.is_numeric_dtype(column):
        return False
    return mostly(column, _DATE) or (column.nunique() > MANY and mostly(column, _WHOLE_MONTH))


def days(column: pd.Series, file: str, advice: str) -> np.ndarray:
    """Since 1970. Where day and month are both numbers, some date must tell which comes first."""
    text = texts(column).astype(object)
    if (wrong := ~text.str.fullmatch(f"{_DATE}|{_WHOLE_MONTH}").astype(bool)).any():
        raise refusal(column, wrong, file, "a date", advice)
    text = _with_centuries(text.str.replace(f"^{_WEEKDAY}", "", regex=True), file, advice)
    text = text.str.upper()
    pairs = text.str.extract(r"^(\d\d?)[-/. ](\d\d?)[-/. ]").astype(float).dropna()
    day_first, month_first = (pairs > 12).any()
    if len(pairs) and day_first == month_first:
        raise _ambiguous(column, pairs.index[0], "the day or the month", file, advice)
    read = partial(pd.to_datetime, format="mixed", errors="coerce", utc=True)
    dates = read(text).mask(
        text.index.isin(pairs.index), read(text[pairs.index], dayfirst=day_first)
    )
    if (wrong := dates.isna()).any():
        raise refusal(column, wrong, file, "a date", advice)
    since = (dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    return since.reindex(column.index).to_numpy(float)


def _with_centuries(text: pd.Series, file: str, advice: str) -> pd.Series:
    """Years of two digits are put as close together as can be, so that 47 comes before 98."""
    short = text.str.extract(_SHORT_YEAR).dropna()
    if short.empty:
        return text
    start, years, time = short[0], short[1].astype(int), short[2]
    leading = start.str.extract(r"^(\d+)")[0].nunique()
    if years.between(1, 31).all() and 0 < leading < years.nunique() and years.nunique() > 12:
        raise _ambiguous(text, short.index[0], "the year or the day", file, advice)
    known = np.unique(years)
    latest = known[np.diff(known, append=known[0] + 100).argmax()]  # before the longest pause
    latest = _LAST_YEAR - (_LAST_YEAR - latest) % 100
    whole = latest - (latest - years) % 100
    return (start + whole.astype(str).astype(object) + time).reindex(text.index).fillna(text)


def _ambiguous(column: pd.Series, row: int, parts: str, file: str, advice: str) -> ConfigError:
    return ConfigError(
        f"{file}: in column {column.name!r}, is {parts} first in {column[row]!r}? "
        f"Save dates like 2024-01-31, {advice}"
    )
