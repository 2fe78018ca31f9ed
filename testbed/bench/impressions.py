"""The workload of the derive parts: impressions, with a history, a window and a lookup.

Every row has a user and a time of its own, so no two rows share a history.
"""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from testbed.project import Project

USERS = 10_000
ITEMS = 100_000
CLICK_RATE = 0.05
TIME = pa.timestamp("us", "UTC")
HOUR = 3600 * 10**6

COLUMNS = {
    "id": "int64",
    "ts": "timestamp",
    "user_id": "int64",
    "item_id": "int64",
    "click": "int32",
}
ITEMS_CONFIG = "items/headrace.toml"
ITEMS_FILE = "items/items.parquet"
DERIVE = {
    "lookup": [
        {
            "name": "item",
            "table": ITEMS_CONFIG,
            "on": {"item_id": "id"},
            "columns": ["category", "price"],
        }
    ],
    "history": [{"name": "seen", "by": "user_id", "columns": ["item_id", "ts"], "last": 50}],
    "window": [
        {
            "name": "item_1h",
            "by": "item_id",
            "over": "1h",
            "hop": "5m",
            "values": {"shown": "count(*)", "clicks": "sum(click)"},
        }
    ],
}


def draw(rows: int, start: int, end: int, users: int = USERS) -> pa.Table:
    """Rows in order of time, between two times in microseconds. Items are popular by Zipf's law."""
    dice = np.random.default_rng(rows)
    return pa.table(
        {
            "id": np.arange(rows),
            "ts": pa.array(np.linspace(start, end, rows, endpoint=False, dtype=np.int64), TIME),
            "user_id": dice.integers(0, users, rows),
            "item_id": (ITEMS ** dice.random(rows)).astype(np.int64),
            "click": (dice.random(rows) < CLICK_RATE).astype(np.int32),
        }
    )


def replaced(rows: pa.Table, name: str, values: NDArray[np.int64]) -> pa.Table:
    return rows.set_column(rows.column_names.index(name), name, pa.array(values, rows[name].type))


def config(derive: Mapping[str, Any] | None) -> dict[str, Any]:
    sections = {
        "table": {"name": "impressions", "event_time": "ts"},
        "columns": {**COLUMNS, "tick": "int64"},
    }
    return {**sections, "derive": derive} if derive else sections


@contextmanager
def imported(rows: pa.Table, derive: Mapping[str, Any] | None) -> Iterator[Project]:
    """A table of the rows in `rows.parquet`, with these sections added and not yet filled."""
    with (
        tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder,
        Project(Path(folder), config(None)) as project,
    ):
        _make_items(project)
        pq.write_table(rows, project.folder / "rows.parquet", compression="zstd")
        project.run("init")
        project.run("import", "rows.parquet")
        project.write("headrace.toml", config(derive))
        project.run("schema", "--apply")
        yield project


def _make_items(project: Project) -> None:
    dice = np.random.default_rng(0)
    items = {
        "id": np.arange(ITEMS),
        "category": dice.integers(0, 500, ITEMS, np.int32),
        "price": dice.lognormal(3, 1, ITEMS).round(2).astype(np.float32),
    }
    columns = {"id": "int64", "category": "int32", "price": "float32"}
    project.write(ITEMS_CONFIG, {"table": {"name": "items"}, "columns": columns})
    pq.write_table(pa.table(items), project.folder / ITEMS_FILE)
    project.run("init", "--config", ITEMS_CONFIG)
    project.run("import", ITEMS_FILE, "--config", ITEMS_CONFIG)
