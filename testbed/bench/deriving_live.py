"""A live table with derived columns, beside one without: rate, freshness and `/v1/features`."""

import http.client
import json
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

import headrace
from testbed.bench.impressions import DERIVE, HOUR, ITEMS, USERS, draw, imported, replaced
from testbed.bench.latency import TICKS_A_SECOND, WARM_UP_SECONDS, Delays, time_ticks
from testbed.bench.launch import on_cores
from testbed.bench.report import markdown_table
from testbed.bench.workloads import BATCH_SIZE
from testbed.checkout import ROOT
from testbed.process import Process
from testbed.project import Project, Role

ROWS_AT_START = 500_000
ROWS_AT_FULL_SPEED = 1_500_000
EVENTS_A_SECOND = 50_000
MEASURED_SECONDS = 20
REQUESTS_A_SECOND = 25
CANDIDATES = 100

Sections = Mapping[str, Any] | None


def now() -> int:
    return time.time_ns() // 1000


def job(derive: Sections) -> dict[str, Any]:
    dense: list[dict[str, Any]] = []
    ids = ["user_id", "item_id"]
    if derive:
        dense += [{"columns": ["item.price", "item_1h.*"], "ops": [{"op": "log1p"}]}]
        ids += ["item.category", "seen.item_id"]
    sparse = [{"columns": ids, "ops": [{"op": "hash", "buckets": 1_000_003}]}]
    # A batch fills in a few ticks, so that waiting for it adds little.
    return {
        "batch_size": 1024,
        "labels": [{"columns": ["click"]}],
        "dense": dense,
        "sparse": sparse,
    }


def events(rows: int, at_a_time: int, users: int) -> Iterator[pa.RecordBatch]:
    """Each batch gets its times as it is taken."""
    batches = draw(rows, 0, 1, users).to_batches(at_a_time)

    def stamped() -> Iterator[pa.RecordBatch]:
        latest = 0
        for batch in batches:
            times = max(latest, now() - len(batch)) + 1 + np.arange(len(batch))
            latest = int(times[-1])
            yield replaced(batch, "ts", times)

    return stamped()


@contextmanager
def live_table(derive: Sections, scale: float) -> Iterator[tuple[Project, Role]]:
    rows = draw(int(ROWS_AT_START * scale), now() - HOUR, now(), int(USERS * scale))
    with imported(rows, derive) as project:
        if derive:
            project.run("derive", "--once")
        yield project, project.serve()


def highest_rate(derive: Sections, scale: float) -> float:
    rows = int(ROWS_AT_FULL_SPEED * scale)
    batches = events(rows, BATCH_SIZE, int(USERS * scale))
    with live_table(derive, scale) as (_, service):
        end, start = service.rows() + rows, time.perf_counter()
        with headrace.Producer(service.url) as producer:
            for batch in batches:
                producer.send(batch)
        service.wait_for_rows(end, timeout=600)
        last_row = {**job(derive), "start": end - 1, "end": end}
        with headrace.Loader(service.url, last_row, timeout=600) as loader:
            next(loader)
            return rows / (time.perf_counter() - start)


def ask_for_features(port: int, users: int, seconds: int) -> list[float]:
    """Each request's seconds. One that is late because the last was slow counts that wait too."""
    dice, delays = np.random.default_rng(0), []
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        start = answered = time.monotonic()
        for turn in range((WARM_UP_SECONDS + seconds) * REQUESTS_A_SECOND):
            user, items = int(dice.integers(users)), ITEMS ** dice.random(CANDIDATES)
            body = json.dumps([{"user_id": user, "item_id": int(item)} for item in items])
            due = start + turn / REQUESTS_A_SECOND
            time.sleep(max(0, due - time.monotonic()))
            asked = due if answered > due else time.monotonic()
            connection.request("POST", "/v1/features", body.encode())
            response = connection.getresponse()
            reply = response.read()
            answered = time.monotonic()
            delays.append(answered - asked)
            if response.status != 200:
                raise SystemExit(f"/v1/features answered {response.status}: {reply!r}")
    rows = json.loads(reply)["rows"]
    if len(rows) != CANDIDATES or not rows[0]["seen.item_id"]:
        raise SystemExit("/v1/features did not give each candidate the user's history.")
    return delays[WARM_UP_SECONDS * REQUESTS_A_SECOND :]


def under_steady_load(derive: Sections, scale: float) -> tuple[Delays, list[float]]:
    tick_rows = max(1, int(EVENTS_A_SECOND * scale) // TICKS_A_SECOND)
    rate, users = tick_rows * TICKS_A_SECOND, int(USERS * scale)
    seconds = max(2, round(MEASURED_SECONDS * scale))
    bodies = events(rate * (WARM_UP_SECONDS + seconds), tick_rows, users)
    with live_table(derive, scale) as (project, service):
        if not derive:
            return time_ticks(service, job(derive), bodies, rate, seconds), []
        arguments = json.dumps([service.port, users, seconds])
        command = [sys.executable, "-m", "testbed.bench.deriving_live", arguments]
        server = Process("the model server", command, project.folder / "server.log", cwd=ROOT)
        server.spawn()
        try:
            delays = time_ticks(service, job(derive), bodies, rate, seconds)
            if server.wait() != 0:
                raise SystemExit(f"The model server failed:\n{server.log_tail()}")
        finally:
            server.kill()
        return delays, json.loads(server.log_tail(1))


def measure(scale: float) -> str:
    with on_cores(2):
        rates = [highest_rate(derive, scale) for derive in (None, DERIVE)]
        (plain, _), (derived, requests) = (under_steady_load(d, scale) for d in (None, DERIVE))
    table = [
        ["Highest rate, events a second", *(f"{rate:,.0f}" for rate in rates), ""],
        ["Steady rate held", *(f"{run.events_a_second:,.0f}" for run in (plain, derived)), ""],
    ]
    for share in (50, 99):
        without, with_them = (
            np.percentile(r.from_acknowledgement, share) for r in (plain, derived)
        )
        seconds = (f"{figure:.2f} s" for figure in (without, with_them, with_them - without))
        table.append([f"Acknowledgement to trainer, p{share}", *seconds])
    for share in (50, 99):
        milliseconds = f"{1000 * np.percentile(requests, share):.1f} ms"
        table.append([f"`/v1/features`, p{share}", "", milliseconds, ""])
    return markdown_table(["Measure", "No sections", "With the three", "Added"], table)


if __name__ == "__main__":
    print(json.dumps(ask_for_features(*json.loads(sys.argv[1]))))
