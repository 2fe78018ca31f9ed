"""`import --dedupe-on` of a lake with 100 M keys, beside a plain import of the same lake."""

import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from testbed.bench.launch import children_cpu_seconds
from testbed.bench.report import markdown_table
from testbed.bench.workloads import CRITEO
from testbed.oversized import run_measured
from testbed.project import Project

KEYS = 100_000_000
ROWS_A_PART = 500_000
KEY = ("--dedupe-on", "day,request_id")
NARROW = {
    "ts": "timestamp",
    "user_id": "int64",
    "item_id": "int64",
    "country": "string",
    "price": "float32",
    "click": "int32",
}


def narrow_rows(rows: int) -> pa.Table:
    draw = np.random.default_rng(0)
    micros = 1_700_000_000 * 10**6 + np.sort(draw.integers(86_400 * 10**6, size=rows))
    return pa.table(
        {
            "ts": pa.array(micros, pa.timestamp("us", "UTC")),
            "user_id": draw.integers(10**7, size=rows),
            "item_id": draw.zipf(1.2, rows) % 10**6,
            "country": draw.choice(["DE", "FR", "IN", "JP", "US"], rows),
            "price": draw.lognormal(3, 1, rows).round(2).astype(np.float32),
            "click": (draw.random(rows) < 0.03).astype(np.int32),
        }
    )


SHAPES: dict[str, tuple[dict[str, str], Callable[[int], pa.Table]]] = {
    "Criteo-shaped": (CRITEO.columns, lambda rows: pa.table(CRITEO.draw(0, rows))),
    "8 columns": (NARROW, narrow_rows),
}


def write_lake(lake: Path, rows: pa.Table, days: int) -> None:
    """Each day's part is a link to one file, and so has the same request ids."""
    ids = np.random.default_rng(1).integers(2**63, size=len(rows))
    file = lake.with_suffix(".parquet")
    pq.write_table(rows.append_column("request_id", pa.array(ids)), file, compression="zstd")
    for day in range(days):
        (lake / f"day={day}").mkdir(parents=True)
        os.link(file, lake / f"day={day}" / "part-0.parquet")


def timed(project: Project, lake: Path, added: int, *flags: str) -> tuple[float, int]:
    """CPU seconds and peak MiB."""
    before = children_cpu_seconds()
    run = run_measured(project, "import", lake, "--json", *flags)
    if run.exit_code != 0 or json.loads(run.stdout)["added"] != added:
        raise SystemExit(f"The import did not add {added} rows:\n{run.stderr}")
    return children_cpu_seconds() - before, run.peak_mib


def measure(scale: float) -> str:
    days = max(2, round(KEYS * scale / ROWS_A_PART))
    total, lines = days * ROWS_A_PART, []
    for shape, (columns, draw) in SHAPES.items():
        columns = {**columns, "request_id": "int64", "day": "int32"}
        config = {"table": {"name": "lake"}, "columns": columns}
        with tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder:
            lake = Path(folder) / "lake"
            write_lake(lake, draw(ROWS_A_PART), days)
            runs = {}
            for flags in ((), KEY):
                with tempfile.TemporaryDirectory(dir=folder) as home:
                    project = Project(Path(home), config)
                    project.run("init")
                    runs["New keys" if flags else "Plain"] = timed(project, lake, total, *flags)
                    if flags:
                        runs["Known keys"] = timed(project, lake, 0, "--again", *flags)
        plain = runs["Plain"][0]
        lines += [
            [shape, name, f"{total / cpu:,.0f}", f"{cpu / plain:.2f}×", f"{peak:,}"]
            for name, (cpu, peak) in runs.items()
        ]
    header = [f"{total:,} rows", "Import", "Rows per CPU-second", "CPU over plain", "Peak MiB"]
    return markdown_table(header, lines)
