"""Other people's files load with the values that pyarrow and Python's own parsers read."""

import csv
import json
import tomllib
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
from table_contents import read_table

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# The columns that no table can hold: lists of lists or of maps.
REFUSED = {
    "nested_lists.snappy.parquet": {"a"},
    "nested_maps.snappy.parquet": {"a.value"},
    "old_list_structure.parquet": {"a"},
    "nonnullable.impala.parquet": {
        *("int_array_array", "int_map_array"),
        *("nested_Struct.c.D", "nested_Struct.G.value.h.i"),
    },
    "nullable.impala.parquet": {
        *("int_array_Array", "int_Map_Array"),
        *("nested_struct.C.d", "nested_struct.g.value.H.i"),
    },
}


def load(make_project, path):
    """The drafted column types, the imported table, and what `init` said."""
    project = make_project(init=False)
    said = project.run("init", "--from", path).stderr
    project.run("import", path)
    project.run("check", "job.toml")
    return tomllib.loads(project.config.read_text())["columns"], read_table(project), said


def comparable(column):
    """Python values, with times as microseconds, bytes as text and NaN equal to itself."""

    def plain(value):
        if isinstance(value, list):
            return [plain(item) for item in value]
        if isinstance(value, bytes):
            return value.decode()
        if isinstance(value, Decimal):
            return float(value)
        return "NaN" if value != value else value

    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz)).cast(pa.int64())
    return plain(column.to_pylist())


def from_text(cell, kind):
    if cell == "":
        return None
    if kind == "timestamp":
        time = (
            EPOCH + timedelta(seconds=int(cell)) if cell.isdigit() else datetime.fromisoformat(cell)
        )
        return (time - EPOCH) // timedelta(microseconds=1)
    readers = {
        "int64": int,
        "float64": float,
        "string": str,
        "list<string>": lambda c: c.split("|"),
    }
    return readers[kind](cell)


def test_every_csv_file_matches_pythons_reader(make_project, shared_data):
    kinds = {}
    for path in sorted(shared_data.rglob("*.csv")):
        columns, table, _ = load(make_project, path)
        with path.open(newline="", encoding="utf-8") as file:
            header, *rows = csv.reader(file)
        assert list(columns) == [name.strip() or "column_1" for name in header], path
        for place, (name, kind) in enumerate(columns.items()):
            expected = [from_text(row[place], kind) for row in rows]
            assert comparable(table[name]) == expected, (path, name)
        kinds[path.name] = columns

    assert list(kinds["ratings.csv"].values()) == ["int64", "int64", "float64", "timestamp"]
    assert list(kinds["movies.csv"].values()) == ["int64", "string", "list<string>"]
    assert kinds["random_men.csv"]["timestamp"] == "timestamp"
    assert kinds["kuairand_sample.csv"]["play_time_ms"] == "int64"


def test_integers_written_with_a_fraction_fit_integer_columns(make_project, shared_data):
    path = shared_data / "kuairand" / "kuairand_sample.csv"
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    project = make_project({"table": {"name": "t"}, "columns": dict.fromkeys(rows[0], "int32")})
    project.run("import", path)
    expected = [{name: float(cell) if cell else None for name, cell in row.items()} for row in rows]
    assert read_table(project).to_pylist() == expected


def test_lists_of_objects_become_one_list_for_each_field(make_project, shared_data):
    path = shared_data / "otto" / "train.jsonl"
    sessions = [json.loads(line) for line in path.read_text().splitlines()]
    _, table, _ = load(make_project, path)
    assert table.to_pylist() == [
        {
            "session": session["session"],
            "events.aid": [event["aid"] for event in session["events"]],
            "events.ts": [
                EPOCH + timedelta(milliseconds=event["ts"]) for event in session["events"]
            ],
            "events.type": [event["type"] for event in session["events"]],
        }
        for session in sessions
    ]


def flattened(name, column, in_list=False):
    """A column's leaves under dotted names. A list of structs, or a map, gives a list a field."""
    if pa.types.is_map(column.type) and not in_list:
        entries = pa.StructArray.from_arrays([column.keys, column.items], ["key", "value"])
        column = pa.ListArray.from_arrays(column.offsets, entries, mask=column.is_null())
    if pa.types.is_struct(column.type):
        for field, values in zip(column.type, column.flatten(), strict=True):
            yield from flattened(f"{name}.{field.name}", values, in_list)
    elif pa.types.is_list(column.type) and pa.types.is_struct(column.type.value_type):
        for leaf, items in flattened(name, column.values, in_list=True):
            yield leaf, pa.ListArray.from_arrays(column.offsets, items, mask=column.is_null())
    else:
        yield name, column


def reference(path):
    if path.name == "int96_from_spark.parquet":
        # pyarrow wraps the last of these. Other readers' tests expect the same values.
        micros = [1704141296123456, 1704070800000000, 253402225200000000, 1735599600000000]
        return {"a": pa.array([*micros, None, 9089380393200000000])}
    table = pq.read_table(path)
    columns = zip(table.column_names, table.columns, strict=True)
    return dict(
        leaf for name, column in columns for leaf in flattened(name, column.combine_chunks())
    )


def test_every_parquet_file_matches_pyarrow_or_is_refused_by_column(make_project, shared_data):
    paths = sorted(shared_data.rglob("*.parquet"))
    assert paths
    for path in paths:
        expected = reference(path)
        refused = REFUSED.get(path.name, set())
        for name in refused:
            project = make_project({"table": {"name": "t"}, "columns": {name: "list<string>"}})
            result = project.run("import", path, check=False)
            assert result.returncode == 1 and f'column "{name}"' in result.stderr, (path, name)
        if refused == set(expected):
            continue
        columns, table, said = load(make_project, path)
        assert set(columns) == set(expected) - refused, path
        assert all(f'"{name}"' in said for name in refused), path
        for name in columns:
            assert comparable(table[name]) == comparable(expected[name]), (path, name)
