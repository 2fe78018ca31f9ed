"""How one loader scales with cores, and the share of its CPU time that no core can be added to.

The scaling needs many cores. The shares do not: a stage with a share of 3% lets the whole use 33
cores, on any machine.
"""

import argparse
import json
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from testbed.bench.launch import on_cores, run_module
from testbed.bench.reading import ROUTES
from testbed.bench.report import markdown_table
from testbed.bench.workloads import CRITEO, Workload

CORE_COUNTS = (1, 2, 4, 8, 12, 16, 24, 32)
SERIAL_THREADS = 12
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


def messaging(pid: int, name: str, count: int | None) -> list[str]:
    """A runtime's first threads run its tasks. Later ones only read files and copy, in parallel."""
    return [thread for thread, called, _ in threads_of(pid) if called.startswith(name)][:count]


def stages(services: list[int]) -> dict[str, list[str]]:
    """The threads of each stage. A task may move between threads, so a whole runtime counts as one."""
    own = os.getpid()
    threads = [[str(own)], messaging(own, "headrace-io", None if services else 1)]
    if services:
        master, worker = services
        cores = len(os.sched_getaffinity(worker))
        threads.append([str(worker), *messaging(worker, "tokio", cores)])
        threads.append([thread for thread, _, _ in threads_of(master)])
    return dict(zip(STAGES, threads, strict=False))


def cpu_by_thread(services: list[int]) -> dict[str, float]:
    pids = [os.getpid(), *services]
    return {thread: seconds for pid in pids for thread, _, seconds in threads_of(pid)}


def connections_to(pid: int) -> int:
    ports = {link.laddr.port for link in psutil.Process(pid).net_connections("tcp")}
    links = psutil.Process().net_connections("tcp")
    return sum(1 for link in links if link.raddr and link.raddr.port in ports)


def one_pass(source: str, threads: int, salt: int, services: list[int]) -> dict[str, Any]:
    """The time of a whole pass, and each stage's share of the CPU time from its first batch on."""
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
        shares = {
            stage: sum(used.get(thread, 0) for thread in members) / sum(used.values())
            for stage, members in stages(services).items()
        }
        transport = loader.stats()["transport"]
        connections = connections_to(services[1]) if transport == "socket" else 1
    return {"wall": wall, "shares": shares, "connections": connections, "transport": transport}


def run(workload: Workload, route: str, threads: int, passes: int) -> Any:
    with workload.project() as project:
        if route == IN_PROCESS:
            return run_module("threads", project.config, threads, passes)
        transport, settings = ROUTES[route]
        project.env |= {**settings, "HEADRACE__WORKER__THREADS": str(threads)}
        master = project.start_readers(workers=1)
        result = run_module("threads", master.url, threads, passes, *(r.pid for r in project.roles))
    if result["transport"] != transport:
        raise SystemExit(f"{route}: the tensors came by {result['transport']}")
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
        result = run(workload, route, SERIAL_THREADS, passes)
        found, connections = result["shares"], result["connections"]
        for stage in STAGES[1:3] if connections > 1 else ():
            found[stage] /= connections
        name = route if connections == 1 else f"{route}, each of {connections} connections"
        cells = [f"{found[stage]:.1%}" if stage in found else "" for stage in STAGES]
        return [name, *cells, f"**{max(found.values()):.1%}**"]

    titles = [f"Share of CPU time, {SERIAL_THREADS} threads", *STAGES, "Serial share"]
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
