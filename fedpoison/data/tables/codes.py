"""Codes that look like numbers, and that reading them as numbers would merge."""

import numpy as np
import pandas as pd

from fedpoison.data.tables.columns import texts


def kept_apart(numbers: pd.Series, written: pd.Series) -> pd.Series:
    """The numbers, or their text if one number is written in two ways, as 7 and 07 are.

    Such text can still be read as amounts later. `written` has decimal points.
    """
    filled = numbers.dropna()
    if pd.api.types.is_bool_dtype(numbers) or not pd.api.types.is_numeric_dtype(numbers):
        return numbers
    written = written[filled.index]
    distinct = filled.nunique()
    if written.nunique() == distinct:
        return numbers
    spellings = texts(written).str.removeprefix("+").str.replace("−", "-")
    read = pd.to_numeric(spellings, errors="coerce")
    if not np.allclose(read, filled, atol=0):  # thousands are marked, as no code's are
        return numbers
    if (filled % 1 == 0).all():  # programs write whole numbers as 1 or as 1.0
        spellings = spellings.str.replace(r"\.0*$", "", regex=True).replace("-0", "0")
    return numbers if spellings.nunique() == distinct else spellings.reindex(numbers.index)
