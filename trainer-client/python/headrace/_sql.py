"""The Python half of `headrace sql`."""

import json
import math
import signal
import sys
from datetime import date, time
from decimal import Decimal

import duckdb
import pyarrow as pa

from headrace._dataset import dataset
from headrace.errors import HeadraceError, InvalidError

ROWS_SHOWN = 100


def main(config: str, name: str, query: str, commit: str, output: str) -> None:
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    try:
        # With a temporary folder, a large query would leave decrypted rows on disk.
        database = duckdb.connect(config={"temp_directory": ""})
        database.execute("SET TimeZone = 'UTC'")
        database.register(name, dataset(config, commit=int(commit) if commit else None))
        result: duckdb.DuckDBPyRelation | None = database.sql(query)
        if result is None:
            return
        if output == "json":
            _print_json(pa.RecordBatchReader.from_stream(result))
        else:
            result.show(max_rows=ROWS_SHOWN)
    except (HeadraceError, duckdb.Error, pa.ArrowException, OSError, OverflowError) as error:
        sys.exit(f"error: {error}")


def _print_json(batches: pa.RecordBatchReader) -> None:
    names = batches.schema.names
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InvalidError(
            f"JSON cannot hold two columns named {repeated[0]!r}; rename one with AS"
        )
    before = "["
    for batch in batches:
        for row in batch.to_pylist():
            print(before + json.dumps(_jsonable(row), ensure_ascii=False, default=str), end="")
            before = ",\n "
    print("[]" if before == "[" else "]")


def _jsonable(value: object) -> object:
    match value:
        case dict():
            return {key: _jsonable(item) for key, item in value.items()}
        case list() | tuple():
            return [_jsonable(item) for item in value]
        case float() if not math.isfinite(value):
            return None
        case Decimal():  # which is how a sum of integers arrives
            return int(value) if value == value.to_integral_value() else float(value)
        case date() | time():
            return value.isoformat()
    return value
