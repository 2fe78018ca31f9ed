"""Events a second from a producer to the table, and the time to an acknowledgement.

The embedded pipeline and the producer share two cores. A rate runs from the first request until
the last row is committed, so a backlog in the spool counts against it.
"""

import http.client
import io
import json
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import headrace
from testbed.bench.launch import on_cores
from testbed.bench.report import markdown_table
from testbed.bench.workloads import CRITEO
from testbed.project import Project, Role

ARROW_REQUEST_ROWS = 8192
JSON_REQUEST_ROWS = 2048
HTTP_CONNECTIONS = 4
LATENCY_REQUESTS = 500
LATENCY_REQUEST_ROWS = 100


@contextmanager
def fresh_service() -> Iterator[Role]:
    with (
        tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder,
        Project(Path(folder), CRITEO.config()) as project,
    ):
        project.run("init")
        yield project.serve()


def json_lines(rows: pa.RecordBatch) -> bytes:
    body = io.BytesIO()
    pl.DataFrame(rows).write_ndjson(body)
    return body.getvalue()


def post_each(service: Role, bodies: Sequence[bytes]) -> list[float]:
    """Posts over one connection, one request at a time; returns how long each took."""
    latencies = []
    with closing(http.client.HTTPConnection("127.0.0.1", service.port)) as connection:
        for body in bodies:
            start = time.perf_counter()
            connection.request("POST", "/v1/events", body)
            response = connection.getresponse()
            reply = response.read()
            latencies.append(time.perf_counter() - start)
            if response.status != 200 or json.loads(reply)["rejected"]:
                raise SystemExit(f"The service answered {response.status}: {reply[:500]!r}")
    return latencies


def post_all(service: Role, bodies: Sequence[bytes]) -> None:
    shares = [bodies[n::HTTP_CONNECTIONS] for n in range(HTTP_CONNECTIONS)]
    with ThreadPoolExecutor(HTTP_CONNECTIONS) as pool:
        list(pool.map(lambda share: post_each(service, share), shares))


def send_all(service: Role, batches: Sequence[pa.RecordBatch]) -> None:
    with headrace.Producer(service.url) as producer:
        for batch in batches:
            producer.send(batch)


def send_each(service: Role, batches: Sequence[pa.RecordBatch]) -> list[float]:
    latencies = []
    with headrace.Producer(service.url) as producer:
        for batch in batches:
            start = time.perf_counter()
            producer.send(batch)
            producer.flush()
            latencies.append(time.perf_counter() - start)
    return latencies


def sustained_rate(rows: int, send: Callable[[Role], None]) -> str:
    with fresh_service() as service:
        start = time.perf_counter()
        send(service)
        service.wait_for_rows(rows, timeout=300)
        return f"{rows / (time.perf_counter() - start):,.0f}"


def latency(send: Callable[[Role], list[float]]) -> list[str]:
    with fresh_service() as service:
        return [f"{seconds * 1e3:.1f} ms" for seconds in np.percentile(send(service), [50, 99])]


def measure() -> str:
    rows = pa.concat_tables(map(pq.read_table, CRITEO.plain_files()))
    batches = rows.to_batches(ARROW_REQUEST_ROWS)
    half = rows[: len(rows) // 2]
    bodies = list(map(json_lines, half.to_batches(JSON_REQUEST_ROWS)))
    small = rows[: LATENCY_REQUESTS * LATENCY_REQUEST_ROWS].to_batches(LATENCY_REQUEST_ROWS)
    small_bodies = list(map(json_lines, small))
    with on_cores(2):
        arrow = [
            sustained_rate(len(rows), lambda service: send_all(service, batches)),
            *latency(lambda service: send_each(service, small)),
        ]
        text = [
            sustained_rate(len(half), lambda service: post_all(service, bodies)),
            *latency(lambda service: post_each(service, small_bodies)),
        ]
    return markdown_table(
        ["Producer", "Events a second to the table", "Acknowledgement p50", "p99"],
        [["Arrow over gRPC", *arrow], ["JSON Lines over HTTP", *text]],
    )
