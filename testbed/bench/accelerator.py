"""An emulated accelerator, as in MLPerf Storage, but with the preprocessing done as it trains.

It sleeps for each step's compute time. Its utilisation is compute time over elapsed time, from
the first batch on, so sleeping too long counts against the loader too.
"""

import json
import sys
import time
from collections.abc import Iterator
from itertools import count

from testbed.bench.contender import headrace_batches
from testbed.bench.launch import on_cores, run_module
from testbed.bench.report import markdown_table
from testbed.bench.workloads import CRITEO

H100_ROWS_A_SECOND = 1_600_000
HELD = 0.95
SEARCH_STEPS = 4


def compute(seconds: float) -> None:
    """Sleeps, but spins through the last stretch, which is less than a sleep can overshoot."""
    end = time.perf_counter() + seconds
    time.sleep(max(0, seconds - 150e-6))
    while time.perf_counter() < end:
        pass


def utilisation(source: str, rows_a_second: float, salts: Iterator[int]) -> float:
    computing, start, end = 0.0, 0.0, 0.0
    for batch in headrace_batches(source, CRITEO, next(salts)):
        start = start or time.perf_counter()
        seconds = len(batch) / rows_a_second
        compute(seconds)
        computing += seconds
        end = time.perf_counter()
    return computing / (end - start)


def search(source: str) -> dict[str, float]:
    """The utilisation at an H100's rate, and the highest rate that was held; 0 if none was."""
    salts = count()

    def holds(rate: float) -> bool:
        # A second try, so that one hiccup does not send the search low for good.
        return any(utilisation(source, rate, salts) >= HELD for _ in range(2))

    at_h100 = max(utilisation(source, H100_ROWS_A_SECOND, salts) for _ in range(2))
    held, too_fast = 0.0, float(H100_ROWS_A_SECOND)
    while holds(too_fast):
        held, too_fast = too_fast, 2 * too_fast
    for _ in range(SEARCH_STEPS):
        rate = (held + too_fast) / 2
        held, too_fast = (rate, too_fast) if holds(rate) else (held, rate)
    return {"at_h100": at_h100, "held": held}


def measure() -> str:
    results = {}
    with CRITEO.project() as project:
        with on_cores(1):
            results["In process, one core"] = run_module("accelerator", project.config)
        with on_cores(2):
            results["In process, two cores"] = run_module("accelerator", project.config)
            master = project.start_readers(workers=1)
            results["Through gRPC, two cores"] = run_module("accelerator", master.url)
    return markdown_table(
        ["Loader", "Utilisation at 1.6 M rows a second", "Highest rate held at 95%"],
        [[name, f"{r['at_h100']:.1%}", f"{r['held']:,.0f}"] for name, r in results.items()],
    )


if __name__ == "__main__":
    print(json.dumps(search(sys.argv[1])))
