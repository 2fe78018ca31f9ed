"""A second table of a format fixture, whose columns lead to each way of storing a page.

Tests compare the recorded table with `rows()`, so a column's values must never change.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from testbed.project import Project

CONFIG = "encodings/headrace.toml"
ROWS = 1200
ROWS_A_COMMIT = 400
CANDIDATES = 16


def noise(seed: int, bits: int) -> int:
    return int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:8]) >> 64 - bits


def history(row: int) -> list[int]:
    """The same for all the candidates of a request, and for some requests far apart."""
    user = row // CANDIDATES % 60
    return [noise(user * 100 + item, 24) for item in range(user % 40)]


COLUMNS: dict[str, tuple[str, Callable[[int], Any]]] = {
    "rising": ("int64", lambda row: 10**12 + row * 7 + noise(row, 2)),
    "two_bytes": ("int64", lambda row: noise(row, 16)),
    "three_bytes": ("int64", lambda row: noise(row, 24)),
    "four_bytes": ("uint64", lambda row: noise(row, 32)),
    "eight_bytes": ("uint64", lambda row: noise(row, 64)),
    "few_small": ("int64", lambda row: noise(row % 200, 32)),
    "few_large": ("int64", lambda row: -noise(row % 300, 63)),
    "count": ("int32", lambda row: noise(row, 6) - 3),
    "constant": ("int32", lambda _: 7),
    "price": ("float32", lambda row: noise(row, 20) / 4),
    "rating": ("float64", lambda row: noise(row, 3) / 2),
    "flag": ("bool", lambda row: noise(row, 1) == 1),
    "hex_id": ("string", lambda row: f"{noise(row % 900, 32):08x}"),
    "code": ("string", lambda row: f"SKU-{noise(row % 500, 19):06}"),
    "text": ("string", lambda row: "é" * (row % 5) + str(noise(row % 400, 12))),
    "ids": ("list<int64>", lambda row: [noise(row * 4 + item, 24) for item in range(row % 4)]),
    "shared_ids": ("list<int64>", history),
    "shared_kinds": ("list<int32>", lambda row: [id % 5 or None for id in history(row)]),
    "shared_tags": ("list<string>", lambda row: [f"tag-{id % 300}" for id in history(row)]),
    "shared_weights": ("list<float32>", lambda row: [id / 8 for id in history(row)]),
}


def rows() -> list[dict[str, Any]]:
    """Every other column has nulls."""
    return [
        {
            name: None if place % 2 and row // CANDIDATES % 9 == 4 else value(row)
            for place, (name, (_, value)) in enumerate(COLUMNS.items())
        }
        for row in range(ROWS)
    ]


def write_table(project: Project) -> None:
    """Leaves one row group that spans the commits."""
    table = {"name": "encodings", "keys": "public-test-keys.toml"}
    columns = {name: type for name, (type, _) in COLUMNS.items()}
    project.write(CONFIG, {"table": table, "columns": columns, "upkeep": {"delete_after": "0s"}})
    project.run("init", "--config", CONFIG)
    every = rows()
    for first in range(0, ROWS, ROWS_A_COMMIT):
        commit = json.dumps(every[first : first + ROWS_A_COMMIT])
        project.run("import", "-", "--config", CONFIG, stdin=commit)
    project.run("upkeep", "--config", CONFIG)
