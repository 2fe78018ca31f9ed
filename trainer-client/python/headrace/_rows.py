"""Python's rows as the JSON or Arrow that the native half reads."""

import datetime
import decimal
import json
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from headrace.errors import InvalidError

_ARROW_METHODS = ("__arrow_c_stream__", "__arrow_c_array__")


def _plain(value: Any) -> Any:
    """What JSON can hold of a value that it does not know."""
    if isinstance(value, datetime.date | np.datetime64):
        is_not_a_time = value != value
        return None if is_not_a_time else str(value)
    if isinstance(value, decimal.Decimal | uuid.UUID):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"cannot send a value of type {type(value).__name__}; convert it first")


json_encoder = json.JSONEncoder(separators=(",", ":"), default=_plain)


def to_arrow_or_json(rows: Any) -> pa.RecordBatch | bytes:
    """A dict is columns, and any other iterable is rows."""
    if isinstance(rows, pa.RecordBatch | bytes):
        return rows
    if isinstance(rows, list | tuple):
        return _json_array(rows)
    if isinstance(rows, str):
        return rows.encode(errors="surrogatepass")
    if isinstance(rows, bytearray | memoryview):
        return bytes(rows)
    if isinstance(rows, Mapping):
        return _from_columns(dict(rows))
    is_table = hasattr(rows, "columns") or any(hasattr(rows, name) for name in _ARROW_METHODS)
    if is_table:
        return _one_batch(pa.table(rows))
    if isinstance(rows, Iterable):
        return _json_array(list(rows))
    raise InvalidError(
        f"rows are a list of dicts, JSON, Arrow data or a dict of columns, not {type(rows).__name__}"
    )


def _one_batch(table: pa.Table) -> pa.RecordBatch:
    columns = [column.combine_chunks() for column in table.columns]
    return pa.RecordBatch.from_arrays(columns, schema=table.schema)


def _from_columns(columns: dict[str, Any]) -> pa.RecordBatch | bytes:
    for name, values in columns.items():
        if values is None or isinstance(values, Mapping) or np.isscalar(values):
            raise InvalidError(
                f"a dict is read as columns, and {name!r} is not a list of values; for one row, "
                "pass [row]"
            )
    try:
        return _one_batch(pa.table(columns))
    except (pa.ArrowException, OverflowError, TypeError) as error:
        # Arrow finds no one type for mixed values, or for integers of 2**63 and more.
        try:
            rows = list(zip(*columns.values(), strict=True))
        except (TypeError, ValueError):
            raise InvalidError(f"a dict must hold columns of one length: {error}") from None
    return _json_array([dict(zip(columns, row, strict=True)) for row in rows])


def _json_array(rows: list[Any] | tuple[Any, ...]) -> bytes:
    try:
        return json_encoder.encode(rows).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidError(f"{_place_of_fault(rows)}: {error}") from None


def _place_of_fault(rows: Iterable[Any]) -> str:
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping):
            return f"row {index} is a {type(row).__name__}, not a dict"
        for name, value in row.items():
            try:
                json_encoder.encode({name: value})
            except (TypeError, ValueError, RecursionError):
                return f"row {index}: column `{name}`"
    return "the rows"
