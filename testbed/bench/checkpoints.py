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

# The reference DLRM for Criteo's Kaggle data has tables of these sizes, which come to 2 GiB.
TABLE_ROWS = [
    *(1460, 583, 10_131_227, 2_202_608, 305, 24, 12_517, 633, 3, 93_145, 5683, 8_351_593, 3194),
    *(27, 14_992, 5_461_306, 10, 5652, 2173, 4, 7_046_547, 18, 15, 286_181, 105, 142_572),
]
DIM = 16
DENSE = 13
# An id's share of the lookups falls as its rank to the power of minus this.
SKEW = 1.1
BATCH_SIZE = 1024
SAVE_INTERVAL = 2.0
# Read again and again, which is fair while an interval takes fewer rows than this.
BACKFILL_ROWS = 400 * BATCH_SIZE
EVENTS_A_SECOND = 10_000
TICKS_A_SECOND = 50
LIVE_SECONDS = 30

COLUMNS = {
    "click": "int32",
    **{f"d{index}": "float32" for index in range(DENSE)},
    **{f"s{index}": "int64" for index in range(len(TABLE_ROWS))},
}


def draw(random: np.random.Generator, rows: int, buckets: list[int]) -> pa.Table:
    """A feature has as many ids as its table has rows. The job's hash scatters them over it."""
    tails = (np.array(buckets)[:, None] + 1.0) ** (1 - SKEW)
    ranks = (1 - random.random((len(buckets), rows)) * (1 - tails)) ** (1 / (1 - SKEW))
    clicks = random.integers(0, 2, rows, np.int32)
    dense = random.integers(0, 16, (DENSE, rows)).astype(np.float32) / 16
    return pa.table([clicks, *dense, *ranks.astype(np.int64)], names=list(COLUMNS))


def job_of(buckets: list[int], **options: Any) -> dict[str, Any]:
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


def time_backfill(project: Project, buckets: list[int], haste: float) -> dict[str, Any]:
    """Leaves the longest chain in the project's folder `linked`."""
    rows = draw(np.random.default_rng(0), BACKFILL_ROWS, buckets)
    pq.write_table(rows, project.folder / "rows.parquet")
    project.run("import", project.folder / "rows.parquet")
    arguments = [str(project.config), job_of(buckets), str(project.folder), SAVE_INTERVAL * haste]
    figures: dict[str, Any] = run_module("checkpoint_model", "backfill", json.dumps(arguments))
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


def printed(process: Process, pattern: str) -> list[Any]:
    process.check_running()
    return re.findall(pattern, process.output(), re.MULTILINE)


def time_freshness(project: Project, buckets: list[int], haste: float) -> dict[str, float]:
    """From each event's acknowledgement until the server's weights have learnt it.

    The trainer goes on from the longest chain, so it writes a new base while this is measured. One
    producer sends in order, which gives each event's position. All read the same monotonic clock.
    """
    random, tick_rows = np.random.default_rng(1), EVENTS_A_SECOND // TICKS_A_SECOND
    measured = round(LIVE_SECONDS * haste * TICKS_A_SECOND) * tick_rows
    service, folder = project.serve(), str(project.folder / "linked")
    with (
        running("train", project, service.url, job_of(buckets, follow=True), folder) as trainer,
        running("serve", project, folder) as server,
        headrace.Producer(service.url) as producer,
    ):
        wait_for(
            lambda: printed(trainer, "^ready") and printed(server, "^ready"), "both", timeout=300
        )
        began = time.monotonic()
        acknowledged: list[float] = []
        served: list[tuple[float, int]] = []
        while not served or served[-1][1] < measured - 1:
            for _ in range(TICKS_A_SECOND // 2):
                time.sleep(max(0, began + len(acknowledged) / TICKS_A_SECOND - time.monotonic()))
                # Events that fell due during a slow answer go together.
                due = max(1, int((time.monotonic() - began) * TICKS_A_SECOND) - len(acknowledged))
                producer.send(draw(random, due * tick_rows, buckets))
                producer.flush()
                acknowledged += [time.monotonic()] * due
            trainer.check_running()
            lines = printed(server, r"^served (\S+) (\d+)\n")
            served = [(float(at), int(position) - BACKFILL_ROWS) for at, position in lines]
    times, last_events = np.array(served).T
    events = np.arange(measured)
    acks = np.array(acknowledged)[events // tick_rows]
    p50, p99 = np.percentile(times[last_events.searchsorted(events)] - acks, [50, 99])
    return {"p50": p50, "p99": p99, "rate": measured / (acks[-1] - began)}


def measure(scale: float = 1.0) -> str:
    """`scale` shrinks the tables, and with them the times."""
    buckets, haste = [max(2, int(rows * scale)) for rows in TABLE_ROWS], max(scale, 0.1)
    with on_cores(2), new_project() as project:
        chain = time_backfill(project, buckets, haste)
        live = time_freshness(project, buckets, haste)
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
