"""The time from an event's acknowledgement until a trainer has it, at a steady rate.

Neither end asks the pipeline for the time. The producer and the trainer are separate processes that
read the machine's monotonic clock, and each row carries the number of its tick. Only the second
table, which says where that time went, uses the log's commit times.
"""

import itertools
import json
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import headrace
from testbed.bench.launch import on_cores
from testbed.bench.report import markdown_table
from testbed.bench.workloads import CRITEO
from testbed.checkout import ROOT
from testbed.kafka import running_broker
from testbed.process import Process, wait_for
from testbed.project import Project, Role

EVENTS_A_SECOND = 100_000
TICKS_A_SECOND = 100
DISTINCT_TICKS = 100
MOST_TICKS_AT_ONCE = 50
# Left out of the figures: the broker's compiler and every connection start cold.
WARM_UP_SECONDS = 3
MEASURED_SECONDS = 15

Times = NDArray[np.float64]


@dataclass(frozen=True)
class Delays:
    events_a_second: float
    # For each row, the seconds until the trainer had it.
    from_acknowledgement: Times
    from_sending: Times
    # When it had each row. They are the table's last rows, in order.
    arrivals: Times


@dataclass(frozen=True)
class Figures:
    """One pipeline's rows of the two tables."""

    delays: list[str]
    parts: list[list[str]]


def train(url: str, job: dict[str, Any], output: str) -> None:
    """Reads the job's features as they come, and saves each row's tick and when it came."""
    ticks, arrivals = [], []
    with headrace.Loader(url, {**job, "follow": True, "passthrough": ["tick"]}) as loader:
        for batch in loader:
            arrivals.append(np.full(len(batch), time.monotonic()))
            ticks.append(batch.passthrough["tick"].to_numpy())
    np.savez(output, ticks=np.concatenate(ticks), arrivals=np.concatenate(arrivals))


def produce(service: Role, ticks: int, bodies: Iterator[pa.RecordBatch]) -> tuple[Times, Times]:
    """Returns when each tick's rows fell due, and when they were acknowledged.

    A slow answer does not slow the events down: those that fell due meanwhile go together. They go
    as one request, so that one moment is the acknowledgement of them all.
    """
    acknowledged, sent = np.empty(ticks), 0
    with headrace.Producer(service.url) as producer:
        due = time.monotonic() + np.arange(ticks) / TICKS_A_SECOND
        while sent < ticks:
            time.sleep(max(0, due[sent] - time.monotonic()))
            end = min(int(due.searchsorted(time.monotonic(), "right")), sent + MOST_TICKS_AT_ONCE)
            request = pa.concat_batches(
                body.append_column("tick", pa.array(np.full(len(body), tick)))
                for tick, body in zip(range(sent, end), bodies, strict=False)
            )
            producer.send(request, sequence=sent)
            producer.flush()
            acknowledged[sent:end], sent = time.monotonic(), end
    return due, acknowledged


def time_ticks(
    service: Role, job: Mapping[str, Any], bodies: Iterator[pa.RecordBatch], rate: int, seconds: int
) -> Delays:
    """Sends one of `bodies` each tick, to a trainer that starts at the table's present end."""
    tick_rows, warm_up = rate // TICKS_A_SECOND, WARM_UP_SECONDS * TICKS_A_SECOND
    ticks, start = warm_up + seconds * TICKS_A_SECOND, service.rows()
    job = {**job, "start": start, "end": start + ticks * tick_rows}
    output = service.log.with_name("arrivals.npz")
    arguments = json.dumps([service.url, job, str(output)])
    command = [sys.executable, "-m", "testbed.bench.latency", arguments]
    trainer = Process("the trainer", command, service.log.with_name("trainer.log"), cwd=ROOT)
    trainer.spawn()
    try:
        wait_for(lambda: service.status()["jobs"] or not trainer.running(), "the trainer")
        due, acknowledged = produce(service, ticks, bodies)
        if trainer.wait() != 0:
            raise SystemExit(f"The trainer failed:\n{trainer.log_tail()}")
    finally:
        trainer.kill()
    with np.load(output) as saved:
        row_ticks, arrivals = saved["ticks"], saved["arrivals"]
    if np.bincount(row_ticks).tolist() != [tick_rows] * ticks:
        raise SystemExit("The trainer did not get every acknowledged row once.")
    row_ticks, arrivals = row_ticks[row_ticks >= warm_up], arrivals[row_ticks >= warm_up]
    held = len(arrivals) / (acknowledged[-1] - due[warm_up - 1])
    return Delays(held, arrivals - acknowledged[row_ticks], arrivals - due[row_ticks], arrivals)


def commit_times(project: Project, rows: int) -> Times:
    """When each of the table's last `rows` rows was committed, by the monotonic clock."""
    commits = json.loads(project.run("log", "--json", "-n", "100000").stdout)
    ahead = time.time() - time.monotonic()
    times = [datetime.fromisoformat(commit["time"]).timestamp() - ahead for commit in commits]
    return np.repeat(times, [commit["rows"] for commit in commits])[-rows:]


def explain(found: Delays, committed: Times) -> list[list[str]]:
    """The mean of each part of the delay, for all rows and for the slowest."""
    acknowledged = found.arrivals - found.from_acknowledgement
    batch_whole = committed[found.arrivals.searchsorted(found.arrivals, "right") - 1]
    parts = np.diff([acknowledged, committed, batch_whole, found.arrivals], axis=0)
    is_slow = found.from_acknowledgement >= np.percentile(found.from_acknowledgement, 99)
    return [
        [rows, *(f"{1000 * part:.0f} ms" for part in chosen.mean(axis=1))]
        for rows, chosen in [("All", parts), ("The slowest 1%", parts[:, is_slow])]
    ]


def time_pipeline(config: Mapping[str, Any], rate: int, seconds: int) -> Figures:
    tick_rows = rate // TICKS_A_SECOND
    rows = pa.table(CRITEO.draw(0, DISTINCT_TICKS * tick_rows))
    job = CRITEO.job()
    del job["filter"]
    with (
        tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder,
        # The log must still have every commit at the end.
        Project(Path(folder), {**config, "upkeep": {"keep_commits": 100_000}}) as project,
    ):
        project.run("init")
        bodies = itertools.cycle(rows.to_batches(tick_rows))
        found = time_ticks(project.serve(), job, bodies, rate, seconds)
        committed = commit_times(project, len(found.arrivals))
    delays = [
        *np.percentile(found.from_acknowledgement, [50, 99, 100]),
        np.percentile(found.from_sending, 99),
    ]
    rates = [f"{found.events_a_second:,.0f}", f"{len(np.unique(committed)) / seconds:.0f}"]
    return Figures([*rates, *(f"{delay:.2f} s" for delay in delays)], explain(found, committed))


def measure(rate: int = EVENTS_A_SECOND, seconds: int = MEASURED_SECONDS) -> str:
    columns = {**CRITEO.columns, "tick": "int64"}
    embedded = {"table": {"name": "latency", "commit_interval": "100ms"}, "columns": columns}
    with on_cores(2):
        with running_broker() as broker:
            kafka = {"brokers": broker.address, "topic": "latency"}
            config = {"table": {"name": "latency"}, "columns": columns, "kafka": kafka}
            through_kafka = time_pipeline(config, rate, seconds)
        without_kafka = time_pipeline(embedded, rate, seconds)
    pipelines = {
        "Through Kafka, default settings": through_kafka,
        "Embedded, commits every 100 ms": without_kafka,
    }
    delays = markdown_table(
        [
            "Pipeline",
            "Events a second",
            "Commits a second",
            "Acknowledgement to trainer, p50",
            "p99",
            "Longest",
            "p99 from sending",
        ],
        [[name, *figures.delays] for name, figures in pipelines.items()],
    )
    parts = markdown_table(
        ["Pipeline", "Rows", "Until committed", "Until the batch is whole", "Until delivered"],
        [[name, *row] for name, figures in pipelines.items() for row in figures.parts],
    )
    return f"{delays}\n\n{parts}"


if __name__ == "__main__":
    train(*json.loads(sys.argv[1]))
