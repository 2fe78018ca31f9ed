"""The join's memory as events wait, and how fast it gives them back.

Criteo-shaped events go to an embedded node with a window of an hour, and every fifth gets a click.
The node is then restarted with a short window, so that it rebuilds its state and writes them all.
"""

import re
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import headrace
from testbed.bench.report import markdown_table
from testbed.bench.workloads import BATCH_SIZE, CRITEO
from testbed.process import wait_for
from testbed.project import Project, Role

WAITING = (1_000_000, 3_000_000, 10_000_000)
CLICK_EVERY = 5


def config(window: str) -> dict[str, object]:
    sections = CRITEO.config()
    outcomes = {"late_click": {"type": "int32", "default": 0}}
    return {
        **sections,
        "columns": {**sections["columns"], "request": "int64"},
        "join": {"key": "request", "window": window, "outcomes": outcomes},
    }


def memory_mib(node: Role) -> list[str]:
    status = Path(f"/proc/{node.pid}/status").read_text()
    sizes = dict(re.findall(r"(Vm\w+):\s*(\d+) kB", status))
    return [str(int(sizes[name]) // 1024) for name in ("VmRSS", "VmHWM")]


def send(producer: headrace.Producer, sample: pa.RecordBatch, keys: range) -> None:
    for start in keys[::BATCH_SIZE]:
        requests = np.arange(start, min(start + BATCH_SIZE, keys.stop))
        producer.send(sample[: len(requests)].append_column("request", pa.array(requests)))
        clicked = requests[requests % CLICK_EVERY == 0]
        producer.send_outcomes(pa.table({"request": clicked, "late_click": np.ones_like(clicked)}))


def wait_for_count(node: Role, metric: str, count: int) -> None:
    wait_for(lambda: node.metric(f"headrace_{metric}") >= count, metric, timeout=900)


def measure(stages: tuple[int, ...] = WAITING) -> str:
    sample = next(pq.ParquetFile(CRITEO.plain_files()[0]).iter_batches(BATCH_SIZE))
    table = []
    with (
        tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder,
        Project(Path(folder), config("1h")) as project,
    ):
        project.run("init")
        node, sent = project.start("ingest"), 0
        with headrace.Producer(node.url) as producer:
            for waiting in stages:
                start = time.perf_counter()
                send(producer, sample, range(sent, waiting))
                wait_for_count(node, "join_events_waiting", waiting)
                rate = (waiting - sent) / (time.perf_counter() - start)
                table.append([f"{waiting:,} events waiting", *memory_mib(node), f"{rate:,.0f}"])
                sent = waiting

        node.stop()
        project.write("headrace.toml", config("5s"))
        start = time.perf_counter()
        node.start()
        wait_for_count(node, "compactor_rows_committed_total", sent)
        rate = sent / (time.perf_counter() - start)
        table.append(["Rebuilt, joined and written", *memory_mib(node), f"{rate:,.0f}"])
        if (matched := node.metric("headrace_join_events_matched_total")) != sent / CLICK_EVERY:
            raise SystemExit(f"{matched:,.0f} of {sent:,} events got a click")
    return markdown_table(["Stage", "Resident MiB", "Peak MiB", "Events a second"], table)
