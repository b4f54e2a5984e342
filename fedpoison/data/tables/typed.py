"""Tables in the formats that keep each column's type."""

import base64
import io
from collections.abc import Callable
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pandas.io.json import ujson_loads

from fedpoison.data.tables.codes import kept_apart
from fedpoison.data.tables.delimited import MISSING


def _parquet(content: bytes) -> pd.DataFrame:
    """Parquet gives back categories of numbers as plain numbers. Only its metadata tell."""
    table = _with_index(pd.read_parquet(io.BytesIO(content)))
    schema = pq.read_schema(io.BytesIO(content))
    described = (schema.pandas_metadata or {}).get("columns", [])
    coded = {str(column["name"]) for column in described if column["pandas_type"] == "categorical"}
    if written := (pq.read_metadata(io.BytesIO(content)).metadata or {}).get(b"ARROW:schema"):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
        coded |= {field.name for field in schema if pa.types.is_dictionary(field.type)}
    return table.astype({name: "category" for name in table if str(name) in coded})


def _feather(content: bytes) -> pd.DataFrame:
    return _with_index(pd.read_feather(io.BytesIO(content)))


def _stata(content: bytes) -> pd.DataFrame:
    """A value label does not make a category of a column, since an age may have one for 99."""
    table = pd.read_stata(io.BytesIO(content))
    return table.astype(dict.fromkeys(table.select_dtypes("category"), object))


def _json(content: bytes, lines: bool = False) -> pd.DataFrame:
    """Not by `read_json`, which makes dates of columns with names such as `wait_time`."""
    text = content.decode("utf-8-sig")
    if lines:
        text = "[" + ",".join(line for line in text.split("\n") if line.strip()) + "]"
    return pd.DataFrame(ujson_loads(text)).apply(_numbers_in_quotes)


def _numbers_in_quotes(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column
    try:
        return kept_apart(column.astype(float), column)
    except (ValueError, TypeError):
        return column


READERS: dict[str, Callable[[bytes], pd.DataFrame]] = {
    ".parquet": _parquet,
    ".feather": _feather,
    ".dta": _stata,
    ".json": _json,
    ".jsonl": partial(_json, lines=True),
}


def as_cells(table: pd.DataFrame) -> pd.DataFrame:
    """With rows numbered from 1, the gaps that text has, and durations as days."""
    for name in table.select_dtypes("timedelta"):
        table[name] = table[name] / pd.Timedelta(days=1)
    return table.mask(table.isin(MISSING)).set_axis(pd.RangeIndex(1, len(table) + 1))


def _with_index(table: pd.DataFrame) -> pd.DataFrame:
    """An index is a column, unless it is one already, or has no name and only tells rows apart."""
    kept = []
    for level, name in enumerate(table.index.names):
        values = table.index.get_level_values(level)
        is_text = pd.api.types.is_string_dtype(values)
        if name is None and (values.dtype.kind in "iu" or (is_text and values.is_unique)):
            continue
        if name not in table or not values.equals(pd.Index(table[name])):
            kept.append(level)
    return table.reset_index(kept, allow_duplicates=True) if kept else table
