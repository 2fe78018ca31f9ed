"""What incremental checkpoints cost a DLRM with 2 GiB of tables, and how fresh they keep a server.

`python -m testbed.bench.checkpoints 0.02` is a quick trial, with that share of the tables' size.
"""

import json
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import headrace
from testbed.bench.launch import on_cores, run_module
from testbed.bench.report import markdown_table
from testbed.checkout import ROOT
from testbed.process import Process, wait_for
from testbed.project import Project

TABLE_BYTES = 2 << 30
TABLES = 26
DIM = 64
DENSE = 13
# An id's share of the lookups falls as its rank to the power of minus this.
SKEW = 1.1
BATCH_SIZE = 1024
SAVE_INTERVAL = 2.0
BACKFILL_ROWS = 3_000_000
ROWS_A_FILE = 250_000
EVENTS_A_SECOND = 10_000
TICKS_A_SECOND = 50
LIVE_SECONDS = 45

COLUMNS = {
    "click": "int32",
    **{f"d{index}": "float32" for index in range(DENSE)},
    **{f"s{index}": "int64" for index in range(TABLES)},
}


def draw(random: np.random.Generator, rows: int, ids: int) -> pa.Table:
    """Each feature has `ids` ids under a power law. The job's hash scatters them over its table."""
    tail = (ids + 1.0) ** (1 - SKEW)
    ranks = (1 - random.random((TABLES, rows)) * (1 - tail)) ** (1 / (1 - SKEW))
    clicks = random.integers(0, 2, rows, np.int32)
    dense = random.integers(0, 16, (DENSE, rows)).astype(np.float32) / 16
    return pa.table([clicks, *dense, *ranks.astype(np.int64)], names=list(COLUMNS))


def job_of(buckets: int, **options: Any) -> dict[str, Any]:
    return {
        "batch_size": BATCH_SIZE,
        "labels": [{"columns": ["click"]}],
        "dense": [{"columns": ["d*"]}],
        "sparse": [{"columns": ["s*"], "ops": [{"op": "hash", "buckets": buckets}]}],
        **options,
    }


@contextmanager
def new_project() -> Iterator[Project]:
    config = {"table": {"name": "clicks", "commit_interval": "100ms"}, "columns": COLUMNS}
    with (
        tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder,
        Project(Path(folder), config) as project,
    ):
        project.run("init")
        yield project


def time_backfill(buckets: int, haste: float) -> dict[str, float]:
    random = np.random.default_rng(0)
    with new_project() as project:
        for _ in range(max(1, round(BACKFILL_ROWS * haste / ROWS_A_FILE))):
            pq.write_table(draw(random, ROWS_A_FILE, buckets), project.folder / "rows.parquet")
            project.run("import", project.folder / "rows.parquet")
        arguments = [
            str(project.config),
            job_of(buckets),
            str(project.folder),
            SAVE_INTERVAL * haste,
        ]
        figures: dict[str, float] = run_module(
            "checkpoint_model", "backfill", json.dumps(arguments)
        )
    return figures


@contextmanager
def running(program: str, project: Project, *arguments: Any) -> Iterator[Process]:
    command = [
        sys.executable,
        "-m",
        "testbed.bench.checkpoint_model",
        program,
        json.dumps(arguments),
    ]
    process = Process(program, command, project.folder / f"{program}.log", cwd=ROOT)
    process.spawn()
    try:
        yield process
    finally:
        process.kill()


def time_freshness(buckets: int, haste: float) -> dict[str, float]:
    """From each event's acknowledgement until the server's weights have learnt it.

    One producer sends in order, so an event's number is its position. All processes read the
    machine's monotonic clock. Measuring begins once the server has its first weights and one link.
    """
    random, tick_rows = np.random.default_rng(1), EVENTS_A_SECOND // TICKS_A_SECOND
    job, ticks = job_of(buckets, follow=True), round(LIVE_SECONDS * haste * TICKS_A_SECOND)
    with new_project() as project:
        service, folder = project.serve(), str(project.folder / "model")
        with (
            running("train", project, service.url, job, folder) as trainer,
            running("serve", project, service.url, job, folder) as server,
            headrace.Producer(service.url) as producer,
        ):

            def printed(process: Process, pattern: str) -> list[Any]:
                process.check_running()
                return re.findall(pattern, process.output(), re.MULTILINE)

            def served() -> list[tuple[float, int]]:
                trainer.check_running()
                return [
                    (float(at), int(row)) for at, row in printed(server, r"^served (\S+) (\d+)\n")
                ]

            wait_for(
                lambda: printed(trainer, "^ready") and printed(server, "^ready"),
                "both",
                timeout=300,
            )
            began, first = time.monotonic(), None
            acknowledged: list[float] = []
            while first is None or served()[-1][1] < (first + ticks) * tick_rows - 1:
                for _ in range(TICKS_A_SECOND // 2):
                    time.sleep(
                        max(0, began + len(acknowledged) / TICKS_A_SECOND - time.monotonic())
                    )
                    # Events that fell due during a slow answer go together.
                    due = max(
                        1, int((time.monotonic() - began) * TICKS_A_SECOND) - len(acknowledged)
                    )
                    producer.send(draw(random, due * tick_rows, buckets))
                    producer.flush()
                    acknowledged += [time.monotonic()] * due
                if first is None and len(served()) > 1:
                    first = len(acknowledged)
            times, positions = np.array(served()).T
    events = np.arange(first * tick_rows, (first + ticks) * tick_rows)
    acks = np.array(acknowledged)[events // tick_rows]
    p50, p99 = np.percentile(times[positions.searchsorted(events)] - acks, [50, 99])
    return {"p50": p50, "p99": p99, "rate": len(events) / (acks[-1] - acks[0])}


def measure(scale: float = 1.0) -> str:
    """`scale` shrinks the tables, and with them the times."""
    buckets, haste = int(TABLE_BYTES * scale) // (TABLES * DIM * 4), max(scale, 0.1)
    with on_cores(2):
        chain, live = time_backfill(buckets, haste), time_freshness(buckets, haste)
    link_bytes, rate = chain["bytes"] / chain["links"], chain["rows"] / chain["seconds"]
    return markdown_table(
        ["Measure", "Result", "From"],
        [
            [
                "Bytes written, against full checkpoints at the same interval",
                f"1/{chain['full_bytes'] / link_bytes:.0f}",
                f"{link_bytes / 2**20:,.0f} MiB a checkpoint with its share of a base, "
                f"against {chain['full_bytes'] / 2**20:,.0f} MiB",
            ],
            [
                f"Training time lost, saving every {SAVE_INTERVAL * haste:g} s",
                f"{1 - rate / chain['plain_rate']:.1%}",
                f"{rate:,.0f} rows a second against {chain['plain_rate']:,.0f}; "
                f"pauses took {chain['paused'] / chain['seconds']:.1%}",
            ],
            [
                "Acknowledged event to served weights, p99",
                f"{live['p99']:.2f} s",
                f"p50 {live['p50']:.2f} s, at {live['rate']:,.0f} events a second",
            ],
            [
                "Restoring the longest chain, against one full checkpoint",
                f"{chain['restore_chain'] / chain['restore_full']:.2f}×",
                f"{chain['restore_chain']:.2f} s for a base and {chain['longest'] - 1:.0f} links, "
                f"against {chain['restore_full']:.2f} s",
            ],
        ],
    )


if __name__ == "__main__":
    print(measure(*map(float, sys.argv[1:])))
