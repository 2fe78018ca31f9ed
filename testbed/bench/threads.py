"""How one loader scales with cores, and the share of its CPU time that no core can be added to.

The scaling needs many cores. The shares do not: a stage with a share of 3% lets the whole use 33
cores, on any machine. Messages are many small tasks, which move between a runtime's threads. So all
those threads count as one stage, which overstates what is serial: most of all through sockets, where
they copy the tensors of several connections at once.
"""

import argparse
import json
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from testbed.bench.launch import on_cores, run_module
from testbed.bench.reading import ROUTES, check_route
from testbed.bench.report import markdown_table
from testbed.bench.workloads import CRITEO, Workload

CORE_COUNTS = (1, 2, 4, 8, 12, 16, 24, 32)
SERIAL_THREADS = 12
# A remote loader has one for every two threads, up to this many.
MOST_IO_THREADS = 8
IN_PROCESS = "In process"
STAGES = ("Python thread", "Loader's messages", "Worker's messages", "Master")


def threads_of(pid: int) -> list[tuple[str, str, float]]:
    """Each thread's id, name and CPU seconds, oldest first."""
    found = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        try:
            seconds = int((task / "schedstat").read_text().split()[0]) / 1e9
            found.append((task.name, (task / "comm").read_text().strip(), seconds))
        except OSError:
            continue
    return found


def runtime_threads(pid: int, name: str, count: int | None) -> list[str]:
    """The threads that run a runtime's tasks: its first `count`, or all but those that read files.

    The others have the same name, and read files or fill shared memory, any number at once.
    """

    def reads_files(thread: str) -> bool:
        return int(Path(f"/proc/{pid}/task/{thread}/io").read_text().split()[1]) > 1 << 20

    named = [thread for thread, called, _ in threads_of(pid) if called.startswith(name)]
    return named[:count] if count else [thread for thread in named if not reads_files(thread)]


def stages(services: list[int], io_threads: int) -> dict[str, list[str]]:
    """The threads of each stage, but for those that only decode, assemble, read or copy."""
    own = os.getpid()
    threads = [[str(own)], runtime_threads(own, "headrace-io", io_threads if services else None)]
    if services:
        master, worker = services
        cores = len(os.sched_getaffinity(worker))
        threads.append([str(worker), *runtime_threads(worker, "tokio", cores)])
        threads.append([thread for thread, _, _ in threads_of(master)])
    return dict(zip(STAGES, threads, strict=False))


def cpu_by_thread(services: list[int]) -> dict[str, float]:
    pids = [os.getpid(), *services]
    return {thread: seconds for pid in pids for thread, _, seconds in threads_of(pid)}


def one_pass(source: str, threads: int, salt: int, services: list[int]) -> dict[str, Any]:
    """The time of a whole pass, and each thread's share of the CPU time from its first batch on."""
    import headrace

    start = time.perf_counter()
    with headrace.Loader(source, CRITEO.job(salt), threads=threads) as loader:
        next(loader)
        before, python = cpu_by_thread(services), time.thread_time()
        for _ in loader:
            pass
        wall, python = time.perf_counter() - start, time.thread_time() - python
        used = {t: seconds - before.get(t, 0) for t, seconds in cpu_by_thread(services).items()}
        # Reading /proc is this thread's work too, and is no part of the loader's.
        used[str(os.getpid())] = python
        total = sum(used.values())
        shares = {
            stage: [used.get(thread, 0) / total for thread in members]
            for stage, members in stages(services, min(MOST_IO_THREADS, -(-threads // 2))).items()
        }
        return {"wall": wall, "shares": shares}


def run(workload: Workload, route: str, threads: int, passes: int) -> Any:
    with workload.project() as project:
        if route == IN_PROCESS:
            return run_module("threads", project.config, threads, passes)
        project.env |= {**ROUTES[route], "HEADRACE__WORKER__THREADS": str(threads)}
        master = project.start_readers(workers=1)
        result = run_module("threads", master.url, threads, passes, *(r.pid for r in project.roles))
        check_route(route, worker=project.roles[1])
    return result


def measure(passes: int) -> str:
    cores = len(os.sched_getaffinity(0))
    # Every thread must get several blocks, or a pass is all start and end.
    workload = replace(CRITEO, rows=CRITEO.rows * min(8, max(1, cores // 2)))
    workload.project()
    routes = [IN_PROCESS, *ROUTES]

    def wall(route: str, count: int) -> float:
        with on_cores(count):
            return float(run(workload, route, count, passes)["wall"])

    counts = sorted({*(count for count in CORE_COUNTS if count < cores), cores})
    walls = [[wall(route, count) for route in routes] for count in counts]
    speeds = [
        [str(count)]
        + [
            f"{workload.rows / w:,.0f} ({one / w:.1f}×)"
            for w, one in zip(row, walls[0], strict=True)
        ]
        for count, row in zip(counts, walls, strict=True)
    ]

    def shares(route: str) -> list[str]:
        found = run(workload, route, SERIAL_THREADS, passes)["shares"]
        cells = {stage: f"{sum(each):.1%} ({max(each):.1%})" for stage, each in found.items()}
        serial = max(sum(each) for each in found.values())
        return [route, *(cells.get(stage, "") for stage in STAGES), f"**{serial:.1%}**"]

    titles = [
        f"Share of CPU time (of the busiest thread), {SERIAL_THREADS} threads",
        *STAGES,
        "Serial share, at most",
    ]
    return "\n\n".join(
        [
            markdown_table(["Input rows a second, by threads and cores", *routes], speeds),
            markdown_table(titles, [shares(route) for route in routes]),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a config or an address")
    parser.add_argument("threads", type=int)
    parser.add_argument("passes", type=int, help="after one that is not counted")
    parser.add_argument("services", type=int, nargs="*", help="the master's and worker's ids")
    given = parser.parse_args()
    salts = range(given.passes + 1)
    passes = [one_pass(given.source, given.threads, salt, given.services) for salt in salts]
    print(json.dumps(min(passes[1:], key=lambda timing: timing["wall"])))


if __name__ == "__main__":
    main()
