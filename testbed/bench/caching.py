"""Bytes that a worker's SSD cache keeps from the store, for six staggered jobs, beside LRU."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import headrace
from testbed.bench.report import markdown_table
from testbed.project import Project, Role

COLUMNS = dict.fromkeys(("a", "b", "c", "d"), "int64")
BLOCKS = 300
BLOCK_ROWS = 2048
CACHE_SHARE = 0.2
# So little that a job's reads stay within a few blocks of its trainer, as on a large table.
WORKER_MEMORY = "8MiB"
LOADER_MEMORY = "512KiB"
# When each job starts, as a share of one pass.
STARTS = {
    "Every 2% of a pass": [0.02 * job for job in range(6)],
    "Every 10%": [0.1 * job for job in range(6)],
    "At 0, 4, 25, 33, 60 and 72%": [0, 0.04, 0.25, 0.33, 0.6, 0.72],
}


def fill(project: Project, blocks: int) -> int:
    """Imports a file for each block, and returns the table's size in bytes."""
    random = np.random.default_rng(0)
    files = [project.folder / f"{number:04}.parquet" for number in range(blocks)]
    for file in files:
        ids = {name: random.integers(1 << 62, size=BLOCK_ROWS) for name in COLUMNS}
        pq.write_table(pa.table(ids), file, compression="none")
    project.run("import", *files)
    return sum(file.stat().st_size for file in (project.folder / "table").rglob("*.parquet"))


def config(**worker: Any) -> dict[str, Any]:
    return {
        "table": {"name": "ids"},
        "columns": COLUMNS,
        "worker": {"memory": WORKER_MEMORY, **worker},
    }


def job(number: int) -> dict[str, Any]:
    """Jobs differ in their features, so that they share bytes but not results."""
    features = [{"name": f"{name}{number}", "columns": [name]} for name in COLUMNS]
    return {"name": f"job-{number}", "batch_size": BLOCK_ROWS, "sparse": features}


def staggered(master: Role, starts: Sequence[int]) -> Iterator[tuple[int, Any]]:
    """Each job's number and batches. At each tick, every job that has started takes one block."""
    with ExitStack() as stack:
        running: dict[int, Iterator[Any]] = {}
        for tick in count():
            for number in (n for n, start in enumerate(starts) if start == tick):
                loader = headrace.Loader(master.url, job(number), memory=LOADER_MEMORY)
                running[number] = iter(stack.enter_context(loader))
            for number, batches in list(running.items()):
                if (batch := next(batches, None)) is None:
                    del running[number]
                else:
                    yield number, batch
            if not running and tick >= max(starts):
                return


def absorbed(folder: Path, cache: dict[str, str], starts: Sequence[int]) -> tuple[float, float]:
    """The bytes that came from the cache, and those written to it."""
    with Project(folder, config(cache=cache)) as project:
        master = project.start_readers(workers=1)
        rows = sum(len(batch) for _, batch in staggered(master, starts))
        worker = project.roles[-1]
        if worker.metric("headrace_worker_rows_decoded_total") > 1.02 * rows:
            raise SystemExit("Splits were computed twice, which would count as the cache's hits.")
        return (
            worker.metric("headrace_cache_hit_bytes_total"),
            worker.metric("headrace_cache_written_bytes_total"),
        )


def measure(blocks: int = BLOCKS) -> str:
    rows = []
    with tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder:
        project = Project(Path(folder), config())
        project.run("init")
        size = fill(project, blocks)
        cache = {"folder": "cache", "size": f"{int(size * CACHE_SHARE)}B"}
        for title, shares in STARTS.items():
            starts = [round(share * blocks) for share in shares]
            (ours, written), (lru, lru_written) = (
                absorbed(project.folder, cache | {"admit": admit}, starts)
                for admit in ("planned", "all")
            )
            in_tables = [f"{figure / size:.2f}" for figure in (ours, lru, written, lru_written)]
            rows.append([title, *in_tables, f"{ours / lru:.1f}×" if lru else "no LRU hit"])
    header = ["Jobs start", "Absorbed", "By LRU", "Written", "By LRU", "Absorbed over LRU"]
    return markdown_table(header, rows)
