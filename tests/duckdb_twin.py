"""Random rows in a Headrace table and in DuckDB, and the comparison of an expression on both."""

import random
from datetime import UTC, datetime, timedelta

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy_reference import sigrid_hash

import headrace
from testbed.project import Project

ROWS = 400
BUCKETS = 2**61 - 1
NAN, INF = float("nan"), float("inf")
NOON = datetime(2024, 1, 31, 12, tzinfo=UTC)
TIMES = [NOON + timedelta(microseconds=n) for n in (0, 1, -1, 3600 * 10**6, -43200 * 10**6)]
FLOATS = [0.0, -0.0, 0.1, 0.3, 1.0, 1.5, 2.5, -2.5, 7.0, 16777216.0, 1e30, NAN, INF, -INF]
TEXTS = ["", "a", "A", "ab", "abc", "a%c", "a_c", "é", "Été", "it's", "a\\b", "7", "a\nb"]

COLUMNS = {
    "i": ("int32", pa.int32(), range(-9, 10)),
    "l": ("int64", pa.int64(), [*range(-4, 5), 1000, 16777217]),
    "u": ("uint64", pa.uint64(), range(20, 30)),
    "edge32": ("int32", pa.int32(), [-(2**31), 2**31 - 1, 16777217, 0, -1]),
    "edge64": ("int64", pa.int64(), [-(2**63), 2**63 - 1, 2**53 + 1, 2**53, 0, -1]),
    "huge": ("uint64", pa.uint64(), [2**64 - 1, 2**63, 2**63 - 1, 0, 7]),
    "f": ("float32", pa.float32(), FLOATS),
    "d": ("float64", pa.float64(), [*FLOATS, 2.0**53, 1e300]),
    "b": ("bool", pa.bool_(), [True, False]),
    "s": ("string", pa.string(), TEXTS),
    "Mixed Case": ("string", pa.string(), TEXTS),
    "user-id": ("int64", pa.int64(), range(3)),
    "timestamp": ("timestamp", pa.timestamp("us", "UTC"), TIMES),
    "ts": ("timestamp", pa.timestamp("us", "UTC"), TIMES),
    "history": ("list<int64>", pa.list_(pa.int64()), [[], [1], [1, None, 3]]),
}


class Both:
    """The same rows in a Headrace table and in DuckDB."""

    def __init__(self, folder, columns):
        kinds = {name: kind for name, (kind, _, _) in columns.items()}
        project = Project(folder, {"table": {"name": "sql"}, "columns": kinds})
        draw = random.Random(1)
        rows = pa.table(
            {
                name: pa.array([draw.choice([*values, None]) for _ in range(ROWS)], arrow)
                for name, (_, arrow, values) in columns.items()
            }
        )
        pq.write_table(rows, project.folder / "rows.parquet")
        project.run("init")
        project.run("import", "rows.parquet")
        self.config = project.config

        self.duck = duckdb.connect()
        self.duck.register("source", rows.append_column("_position", pa.array(range(ROWS))))
        self.duck.execute("SET TimeZone = 'UTC'; CREATE TABLE t AS FROM source")
        # Its rewrites, such as moving a constant across a comparison, can change rounding.
        self.duck.execute("PRAGMA disable_optimizer")

    def batch(self, **job):
        with headrace.Loader(self.config, {"batch_size": ROWS, **job}) as loader:
            return next(iter(loader), None)

    def duck_values(self, expr):
        query = f"SELECT {expr}\nFROM t ORDER BY _position"
        result = self.duck.execute(query)
        return str(result.description[0][1]), [value for (value,) in result.fetchall()]

    def compare(self, expr, duck_expr=None):
        """Floats and decimals are compared as float32, as labels; all else exactly, as ids."""
        duck_expr = duck_expr or expr
        kind = self.duck.execute(f"DESCRIBE SELECT {duck_expr}\nFROM t").fetchone()[1]
        if kind.endswith("[]"):
            for form in ("len(X)", "X[1]", "X[2]", "X[3]", "X[-1]"):
                self.compare(form.replace("X", f"({expr})"), form.replace("X", f"({duck_expr})"))
            if not kind.startswith(("FLOAT", "DOUBLE", "DECIMAL", "TIMESTAMP")):
                lists = self.duck_values(duck_expr)[1]
                self.compare_ids(expr, kind, [items or [] for items in lists])
            return
        if kind.startswith(("TIMESTAMP", "DATE")):
            duck_expr = f"epoch_us({duck_expr})"
        kind, expected = self.duck_values(duck_expr)
        is_null = [value is None for value in expected]
        if kind in ("FLOAT", "DOUBLE") or kind.startswith("DECIMAL"):
            batch = self.batch(
                labels=[{"name": "x", "expr": expr}, {"name": "keep", "expr": "1"}],
                sparse=[{"name": "is_null", "expr": f"({expr}) IS NULL"}],
            )
            with np.errstate(over="ignore"):
                floats = np.array([NAN if v is None else float(v) for v in expected], np.float32)
            assert batch.values.tolist() == is_null, expr
            np.testing.assert_array_equal(batch.labels[:, 0], floats, expr)
        elif kind != "HUGEINT" or all(abs(value or 0) < 2**63 for value in expected):
            self.compare_ids(expr, kind, [[value] for value in expected])

    def compare_ids(self, expr, kind, rows):
        is_text = kind.startswith("VARCHAR")
        ops = [{"op": "hash", "buckets": BUCKETS}] if is_text else []
        batch = self.batch(sparse=[{"name": "x", "expr": expr, "ops": ops}])
        ours = batch.values.view(np.uint64) if kind.startswith("UBIGINT") else batch.values
        expected = [value for row in rows for value in row if value is not None]
        lengths = [len(row) - row.count(None) for row in rows]
        assert batch.lengths.tolist() == lengths, expr
        if is_text:
            expected = sigrid_hash(expected, BUCKETS).tolist()
        assert ours.tolist() == expected, expr
