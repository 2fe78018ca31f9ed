"""What a Python operator adds to a job's CPU time, against its pyarrow kernel called directly.

No value repeats, or the operator would be given each only once, and cost less than its kernel.
"""

import itertools
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import headrace
from testbed.bench import operator_kernels
from testbed.bench.report import markdown_table
from testbed.bench.threads import threads_of
from testbed.checkout import ROOT
from testbed.project import Project

BLOCK_ROWS = 65_536
BLOCKS = 32
# A difference of two times is noisier than either.
LEAST_PASSES = 7
TARGET = 1.3
CONFIG = {
    "table": {"name": "places"},
    "columns": {"title": "string", "lat": "float64", "lon": "float64"},
    "worker": {"threads": 1},
    "drift": {"enabled": False},
}
INPUTS = {
    "replace_substring_regex": ["title"],
    "utf8_lower": ["title"],
    "atan2": ["lat", "lon"],
    "sin": ["lat"],
}

_names = (f"feature_{number}" for number in itertools.count())


def places(rows: int) -> pa.Table:
    random = np.random.default_rng(0)
    words = pa.array(["Red Shoes", "Café Table", "Straw Hat", "USB Cable", "Garden Hose"])
    numbers = pa.array(random.integers(10**11, size=rows)).cast(pa.string())
    title = pc.binary_join_element_wise(words.take(random.integers(5, size=rows)), numbers, " No. ")
    lat, lon = random.uniform(-90, 90, rows), random.uniform(-180, 180, rows)
    return pa.table({"title": title, "lat": lat, "lon": lon})


def job(kernel: str, calls: bool) -> dict[str, Any]:
    """Reads the kernel's inputs either way. A new name keeps a worker from using its cache."""
    first, *others = INPUTS[kernel]
    ops = [{"op": "call", "name": kernel, "with": others}] if calls else []
    feature = {"name": next(_names), "columns": [first], "ops": ops}
    if first == "title":
        return {"sparse": [{**feature, "ops": [*ops, {"op": "hash", "buckets": 1_000_003}]}]}
    return {"dense": [feature, *({"columns": [other]} for other in others)]}


def spent(clock: Callable[[], float], work: Callable[[], object]) -> float:
    began = clock()
    work()
    return clock() - began


def seconds(
    kernel: str, table: pa.Table, source: str, clock: Callable[[], float], passes: int
) -> tuple[float, float]:
    """Those of the kernel alone, and those that the operator adds. They take turns."""
    function, blocks = getattr(operator_kernels, kernel), table.to_batches(BLOCK_ROWS)

    def directly() -> None:
        for block in blocks:
            function(*block.select(INPUTS[kernel]).columns)

    def read(calls: bool) -> float:
        with headrace.Loader(source, job(kernel, calls), threads=1) as loader:
            return spent(clock, lambda: sum(map(len, loader)))

    times = [(spent(time.process_time, directly), read(True), read(False)) for _ in range(passes)]
    alone, with_operator, without = map(min, zip(*times, strict=True))
    return alone, with_operator - without


def measure(passes: int, scale: float = 1) -> str:
    table, passes = places(int(BLOCKS * BLOCK_ROWS * scale)), max(passes, LEAST_PASSES)
    with tempfile.TemporaryDirectory() as folder, Project(Path(folder), CONFIG) as project:
        pq.write_table(table, project.folder / "places.parquet")
        project.run("init")
        project.run("import", "places.parquet")
        master = project.start("master")
        env = {"PYTHONPATH": os.fspath(ROOT)}
        flags = ["--master", master.url, "--import", operator_kernels.__name__]
        worker = psutil.Process(project.start("worker", *flags, env=env).pid)

        def worker_clock() -> float:
            processes = [worker, *worker.children()]
            return sum(cpu for process in processes for *_, cpu in threads_of(process.pid))

        rows = []
        for kernel in INPUTS:
            alone, in_process = seconds(
                kernel, table, str(project.config), time.process_time, passes
            )
            again, on_worker = seconds(kernel, table, master.url, worker_clock, passes)
            ratios = [f"{in_process / alone:.2f}", f"{on_worker / again:.2f}"]
            rows.append([f"`{kernel}`", f"{alone / len(table) * 1e9:.1f}", *ratios])
    header = ["Kernel", "Alone, ns a row", "Operator in process, ×", "Operator on a worker, ×"]
    return f"{markdown_table(header, rows)}\n\nThe target is at most {TARGET} times the kernel."
