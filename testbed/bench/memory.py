"""Each process's peak memory with a stalled trainer, on a table and on one ten times larger.

The rows go through Kafka, one process a role. The trainer takes a batch, stalls until the worker
has stopped reading ahead, and then reads to the end.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

import headrace
from testbed.bench.launch import run_module
from testbed.bench.report import markdown_table
from testbed.bench.workloads import BATCH_SIZE, CRITEO
from testbed.kafka import running_broker
from testbed.oversized import peak_mib
from testbed.project import Project

FILES_SENT = (4, 40)
# Many times what a worker needs to fill any buffer that it has.
STALL_SECONDS = 10


def train(source: str, services: list[int]) -> list[list[int]]:
    """The peaks of the services and this process: at the end of the stall, and of the table."""
    with headrace.Loader(source, CRITEO.job()) as loader:
        batches = iter(loader)
        next(batches)
        time.sleep(STALL_SECONDS)
        stalled = [peak_mib(pid) for pid in (*services, os.getpid())]
        for _ in batches:
            pass
        return [stalled, [peak_mib(pid) for pid in (*services, os.getpid())]]


def peaks(brokers: str, files: int) -> list[list[int]]:
    config = {**CRITEO.config(), "kafka": {"brokers": brokers, "topic": f"memory-{files}"}}
    with (
        tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder,
        Project(Path(folder), config) as project,
    ):
        project.run("init")
        ingest = project.start("ingest")
        project.start("compact")
        master = project.start_readers(workers=1)
        paths = CRITEO.plain_files()
        with headrace.Producer(ingest.url) as producer:
            for number in range(files):
                for batch in pq.ParquetFile(paths[number % len(paths)]).iter_batches(BATCH_SIZE):
                    producer.send(batch)
        master.wait_for_rows(files * CRITEO.rows_a_file, timeout=600)
        remote = run_module("memory", master.url, *(role.pid for role in project.roles))
        in_process = run_module("memory", project.config)
        return [a + b for a, b in zip(remote, in_process, strict=True)]


def measure() -> str:
    header, columns = ["Peak resident MiB"], []
    with running_broker() as broker:
        for files in FILES_SENT:
            size = f"{files * CRITEO.rows_a_file / 1e6:.0f} M rows"
            header += [f"{size}, stalled", f"{size}, read"]
            columns += peaks(broker.address, files)
    names = ["Ingest", "Compactor", "Master", "Worker", "Trainer, remote", "Trainer, in process"]
    rows = zip(names, *columns, strict=True)
    return markdown_table(header, [list(map(str, row)) for row in rows])


if __name__ == "__main__":
    print(json.dumps(train(sys.argv[1], list(map(int, sys.argv[2:])))))
