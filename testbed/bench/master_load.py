"""The real master under a thousand simulated workers and up to 512 ranks.

The master has one core to itself, and `dpp-master/examples/crowd.rs` runs on another. Splits are
counted as the slowest rank of each job hears of them, so one that is computed twice counts once.
"""

import os
import resource
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from testbed.bench.launch import on_cores
from testbed.bench.report import markdown_table
from testbed.checkout import BINARY
from testbed.process import Process, wait_for
from testbed.project import Project, Role

CROWD = BINARY.with_name("headrace-crowd")
CONFIG = {"table": {"name": "crowd"}, "columns": {"id": "int64"}}
BLOCK_ROWS = 65_536
SLOTS = 2
WARM_UP_SECONDS = 3


@dataclass(frozen=True)
class Load:
    jobs: int
    ranks: int
    """Of each job."""
    offered: int
    """The splits a second that the workers could do between them."""


LOADS = (
    Load(1, 16, 5_000),
    Load(1, 512, 5_000),
    Load(1, 512, 20_000),
    Load(64, 8, 20_000),
)


def splits_heard(master: Role) -> float:
    return sum(int(job["position"]) for job in master.status()["jobs"]) / BLOCK_ROWS


def cpu_seconds(process: Process) -> float:
    return float(sum(psutil.Process(process.pid).cpu_times()[:2]))


def run(project: Project, load: Load, workers: int, seconds: float) -> list[str]:
    ranks = load.jobs * load.ranks
    with on_cores(1):
        master = project.start("master")
    split_ms = workers * SLOTS * 1000 // load.offered
    sizes = map(str, [workers, split_ms, load.jobs, load.ranks])
    crowd = Process("crowd", [CROWD, "run", master.url, *sizes], project.folder / "crowd.log")
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, allowed - os.sched_getaffinity(master.pid) or allowed)
    try:
        crowd.spawn()

        def all_attached() -> bool:
            crowd.check_running()
            return bool(sum(job["ranks"] for job in master.status()["jobs"]) == ranks)

        wait_for(all_attached, "the ranks to attach")
        time.sleep(WARM_UP_SECONDS)
        before, began = splits_heard(master), time.monotonic()
        cpu, crowds_cpu = cpu_seconds(master), cpu_seconds(crowd)
        time.sleep(seconds)
        splits, elapsed = splits_heard(master) - before, time.monotonic() - began
        cpu, crowds_cpu = cpu_seconds(master) - cpu, cpu_seconds(crowd) - crowds_cpu
        memory = psutil.Process(master.pid).memory_info().rss
        crowd.check_running()
        if (alive := len(master.status()["workers"])) != workers:
            raise SystemExit(f"the master hears from only {alive} of {workers} workers")
    finally:
        os.sched_setaffinity(0, allowed)
        crowd.kill()
        master.kill()
    return [
        f"{load.jobs} × {load.ranks}",
        f"{load.offered:,}",
        f"{splits / elapsed:,.0f}",
        f"{splits / elapsed * BLOCK_ROWS / 1e6:,.0f}",
        f"{cpu / elapsed:.2f}",
        f"{crowds_cpu / elapsed:.2f}",
        f"{memory / 2**20:,.0f}",
    ]


def measure(workers: int = 1000, seconds: float = 8, loads: tuple[Load, ...] = LOADS) -> str:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65_536), most_files))
    table = []
    for load in loads:
        with (
            tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder,
            Project(Path(folder), CONFIG) as project,
        ):
            project.run("init")
            blocks = load.offered * (seconds + WARM_UP_SECONDS + 5) / load.jobs + workers * 10
            subprocess.run([CROWD, "fill", project.config, str(int(blocks))], check=True)
            table.append(run(project, load, workers, seconds))
    header = ["Jobs × ranks", "Splits a second offered", "Served", "M rows a second"]
    return markdown_table([*header, "Master's cores", "Crowd's cores", "MiB"], table)
