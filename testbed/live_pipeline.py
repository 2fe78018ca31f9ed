"""Every role running apart, through Kafka and a join, with producers and trainers to watch."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import headrace
from testbed.project import Project

SENDS_A_SECOND = 10
CLICK_RATE = 0.05

COLUMNS = {"ts": "timestamp", "request_id": "int64", "price": "float32", "history": "list<int64>"}
JOIN = {"key": "request_id", "window": "2s", "outcomes": {"click": {"type": "int32", "default": 0}}}
FEATURES = {
    "labels": [{"columns": ["click"]}],
    "dense": [{"columns": ["price"]}],
    "sparse": [{"columns": ["history"], "ops": [{"op": "hash", "buckets": 1009}]}],
}


class LivePipeline:
    def __init__(self, project: Project, threads: ThreadPoolExecutor) -> None:
        self.project = project
        self.ingest = project.start("ingest")
        project.start("compact")
        self.master = project.start_readers(workers=2)
        self.clicks_stopped = threading.Event()
        """Set this, and events go on with no outcomes."""
        self._ending = threading.Event()
        self._threads = threads
        self._running: list[Future[None]] = []
        self._loaders: list[headrace.Loader] = []

    def produce(self, events_a_second: int) -> None:
        self._running.append(self._threads.submit(self._send, events_a_second // SENDS_A_SECOND))

    def train(self, name: str, sla: str, step_seconds: Callable[[], float] = lambda: 0) -> None:
        """Follows the head with a trainer that takes `step_seconds()` over each batch."""
        job = {"name": name, "batch_size": 1024, "follow": True, "max_wait": "250ms", **FEATURES}
        loader = headrace.Loader(self.master.url, {**job, "freshness_sla": sla})
        self._loaders.append(loader)

        def take_batches() -> None:
            for _ in loader:
                if self._ending.wait(step_seconds()):
                    return

        self._running.append(self._threads.submit(take_batches))

    def job(self, name: str) -> Any:
        """The job's status, or None. Raises whatever has stopped a producer or a trainer."""
        for running in self._running:
            if running.done():
                running.result()
        return next((job for job in self.master.status()["jobs"] if job["name"] == name), None)

    def close(self) -> None:
        self._ending.set()
        for loader in self._loaders:
            loader.close()

    def _send(self, rows: int) -> None:
        random = np.random.default_rng(0)
        with (
            headrace.Producer(self.ingest.url, id="web") as web,
            headrace.Producer(self.ingest.url, id="clicks") as clicks,
        ):
            sends, start = 0, time.monotonic()
            while not self._ending.wait(start + sends / SENDS_A_SECOND - time.monotonic()):
                ids = np.arange(sends * rows, (sends + 1) * rows)
                web.send(_events(ids, random))
                clicked = ids[random.random(rows) < CLICK_RATE]
                if len(clicked) and not self.clicks_stopped.is_set():
                    clicks.send_outcomes(
                        pa.table({"request_id": clicked, "click": [1] * len(clicked)})
                    )
                if sends % (3 * SENDS_A_SECOND) == 0:
                    self.ingest.post("/v1/events", json.dumps({"request_id": -1, "price": "free"}))
                sends += 1


def _events(ids: "np.ndarray[Any, Any]", random: np.random.Generator) -> pa.Table:
    rows = len(ids)
    return pa.table(
        {
            "ts": pa.array(np.full(rows, time.time_ns() // 1000), pa.timestamp("us", "UTC")),
            "request_id": ids,
            "price": pa.array(random.random(rows, np.float32), mask=random.random(rows) < 0.1),
            "history": random.integers(0, 10**6, (rows, 3)).tolist(),
        }
    )


@contextmanager
def live_pipeline(folder: Path, kafka: dict[str, Any], **more: Any) -> Iterator[LivePipeline]:
    """`kafka` is the config's section of that name, and `more` are other sections."""
    table = {"name": "clicks", "event_time": "ts"}
    config = {"table": table, "columns": COLUMNS, "kafka": kafka, "join": JOIN, **more}
    with Project(folder, config) as project, ThreadPoolExecutor(8) as threads:
        project.run("init")
        pipeline = LivePipeline(project, threads)
        try:
            yield pipeline
        finally:
            pipeline.close()
