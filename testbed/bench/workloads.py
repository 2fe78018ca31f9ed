"""The workloads: their rows, and the features that every contender must make of them."""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from testbed import criteo, traffic
from testbed.bench import request_table, wide_table
from testbed.checkout import BINARY, CACHE, ROOT, cached
from testbed.project import Project

BATCH_SIZE = 8192
BUCKETS = 1_000_003
BORDERS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0)
LABEL = "click"
# Rows stay where this column is zero or more.
FILTER_COLUMN = "I2"
# Raise this when the generated rows change, so that cached ones are not used.
DATA_VERSION = 1
# The zstd level that Headrace gives most pages: larger files that are quicker to read.
LIGHT_ZSTD_LEVEL = -256
HISTORY = BINARY.with_name("headrace-history")


@dataclass(frozen=True)
class Workload:
    """Dense features are log1p(max(x, 0)), then list lengths. Sparse ones are hashed ids, hashed
    lists, hashed crosses of two ids, then bucketized numbers. Nulls give 0 or no id."""

    name: str
    title: str
    rows: int
    rows_a_file: int
    columns: dict[str, str]
    draw: Callable[[int, int], pa.RecordBatch]
    numbers: tuple[str, ...]
    ids: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()
    lengths: tuple[str, ...] = ()
    crosses: tuple[tuple[str, str], ...] = ()
    bucketized: tuple[str, ...] = ()
    # The last of the ids and lists, which Headrace delivers once for all rows that share them.
    shared: tuple[str, ...] = ()
    # Whether the plain files are at LIGHT_ZSTD_LEVEL, and not at pyarrow's default.
    light: bool = False

    @property
    def columns_read(self) -> list[str]:
        return [LABEL, *self.numbers, *self.ids, *self.lists]

    @property
    def cache_name(self) -> str:
        return f"bench/{self.name}-{self.rows}-v{DATA_VERSION}"

    def job(self, salt: int = 0) -> dict[str, Any]:
        """The Headrace job. A new salt keeps workers from answering with results they still hold."""
        hashed = {"op": "hash", "buckets": BUCKETS, "salt": salt}
        dense: list[dict[str, Any]] = [
            {"columns": self.numbers, "ops": [{"op": "clamp", "min": 0}, {"op": "log1p"}]}
        ]
        dense += [
            {"name": f"{name}_length", "columns": [name], "ops": [{"op": "length"}]}
            for name in self.lengths
        ]
        unshared = [name for name in self.ids + self.lists if name not in self.shared]
        sparse: list[dict[str, Any]] = [{"columns": unshared, "ops": [hashed]}]
        if self.shared:
            sparse.append({"columns": self.shared, "ops": [hashed], "shared": True})
        sparse += [
            {"name": f"{a}_x_{b}", "columns": [a], "ops": [{"op": "cross", "with": [b]}, hashed]}
            for a, b in self.crosses
        ]
        bucketize = {"op": "bucketize", "borders": BORDERS}
        sparse += [
            {"name": f"{name}_bucket", "columns": [name], "ops": [bucketize]}
            for name in self.bucketized
        ]
        return {
            "name": self.name,
            "batch_size": BATCH_SIZE,
            "id_type": "int32",
            "filter": f"{FILTER_COLUMN} >= 0",
            "labels": [{"columns": [LABEL]}],
            "dense": dense,
            "sparse": sparse,
        }

    def config(self) -> dict[str, Any]:
        return {"table": {"name": self.name.replace("-", "_")}, "columns": self.columns}

    def plain_files(self) -> list[Path]:
        """The rows as unencrypted zstd Parquet, generated on first use."""

        def generate(folder: Path) -> None:
            print(f"Generating the {self.name} rows in {folder}", file=sys.stderr)
            for number in range(self.rows // self.rows_a_file):
                rows = pa.table(self.draw(number, self.rows_a_file))
                pq.write_table(rows, folder / f"{number:03}.parquet", compression="zstd")

        def recompress(folder: Path) -> None:
            for file in replace(self, light=False).plain_files():
                rows, copy = pq.read_table(file), folder / file.name
                pq.write_table(rows, copy, compression="zstd", compression_level=LIGHT_ZSTD_LEVEL)

        name = self.cache_name
        folder = cached(f"{name}-light", recompress) if self.light else cached(name, generate)
        return sorted(folder.glob("*.parquet"))

    def project(self, *, reimport: bool = True) -> Project:
        """The rows as a Headrace table, imported again whenever the binary has changed."""

        def fill(project: Project) -> None:
            project.run("import", *self.plain_files(), timeout=900)

        return self._table("table", fill, reimport)

    def live_project(self, rows_a_commit: int) -> Project:
        """The rows as a table that was written in small commits, and merged as it grew."""

        def fill(project: Project) -> None:
            arguments = [project.config, str(rows_a_commit), *self.plain_files()]
            subprocess.run([HISTORY, "trickle", *map(str, arguments)], check=True)
            project.run("upkeep", env={"HEADRACE__UPKEEP__DELETE_AFTER": "0s"}, timeout=900)

        return self._table(f"live-{rows_a_commit}", fill, refill=True)

    def _table(self, kind: str, fill: Callable[[Project], None], refill: bool) -> Project:
        checkout = hashlib.sha256(bytes(ROOT)).hexdigest()[:8]
        folder = CACHE / f"{self.cache_name}-{kind}-{checkout}"
        stamp = folder / "imported-by"
        with BINARY.open("rb") as binary:
            build = hashlib.file_digest(binary, "sha256").hexdigest()
        if not stamp.exists() or (refill and stamp.read_text() != build):
            print(f"Writing the {self.name} rows to {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            project = Project(folder, self.config())
            project.write("job.toml", self.job())
            project.run("init")
            fill(project)
            stamp.write_text(build)
        return Project(folder)


CRITEO = Workload(
    name="criteo",
    title="Criteo-shaped",
    rows=1 << 21,
    rows_a_file=1 << 18,
    columns=traffic.COLUMNS,
    draw=lambda seed, rows: traffic.Traffic(seed).rows(rows),
    numbers=tuple(criteo.COUNTS),
    ids=tuple(criteo.IDS),
)

MULTI_HOT = Workload(
    name="multi-hot",
    title="MLPerf multi-hot",
    rows=1 << 18,
    rows_a_file=1 << 15,
    columns=traffic.MULTI_HOT_COLUMNS,
    draw=lambda seed, rows: traffic.Traffic(seed).rows(rows, multi_hot=True),
    numbers=tuple(criteo.COUNTS),
    lists=tuple(criteo.IDS),
)

_numbers, _ids, _lists = (
    tuple(names[1::10]) for names in (wide_table.NUMBERS, wide_table.IDS, wide_table.LISTS)
)
WIDE = Workload(
    name="wide",
    title="Wide",
    rows=1 << 17,
    rows_a_file=1 << 15,
    columns=wide_table.COLUMNS,
    draw=lambda seed, rows: wide_table.draw(np.random.default_rng(seed), rows),
    numbers=_numbers,
    ids=_ids,
    lists=_lists,
    lengths=_lists[:5],
    crosses=tuple(zip(_ids[:10], _ids[10:20], strict=True)),
    bucketized=_numbers[1:6],
)

REQUESTS = Workload(
    name="requests",
    title="Request-shaped",
    rows=1 << 18,
    rows_a_file=1 << 15,
    columns=request_table.COLUMNS,
    draw=request_table.draw,
    numbers=request_table.NUMBERS,
    ids=("item", "category", "user"),
    lists=("history",),
)

WORKLOADS = {workload.name: workload for workload in (CRITEO, MULTI_HOT, WIDE, REQUESTS)}
