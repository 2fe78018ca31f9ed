"""Measures the host's part when transforms run on a GPU: its CPU, and the bytes that it hands over."""

from typing import Any

from testbed.bench.launch import on_cores, run_module
from testbed.bench.reading import ROUTES, Reading, check_route
from testbed.bench.report import markdown_table
from testbed.bench.workloads import CRITEO, MULTI_HOT, Workload

WORKLOADS = [CRITEO, MULTI_HOT]
# These fill the worker's cache of results. Until then it takes fresh memory for each, which a worker
# that has run for a second no longer does.
WARM_UPS = 4
CUTS: dict[str, list[str]] = {
    "One rank": [],
    "One rank, shuffled": ["--shuffle"],
    "Each of 2 ranks": ["--ranks", "2"],
    "Each of 8 ranks": ["--ranks", "8"],
    "Each of 8 ranks, shuffled": ["--ranks", "8", "--shuffle"],
}


def _cpu(reading: Reading, workload: Workload, *options: object) -> float:
    """The least CPU time of a pass, which must hand over the rows and ids that a peer yields."""
    run = run_module("handover_case", workload.name, "--passes", reading.passes, *options)
    expected = reading.first_result(workload)
    if (run["rows"], run["ids"]) != (expected.rows, expected.sums[2 : 2 + len(run["ids"])]):
        raise SystemExit(f"the hand-overs of {workload.name} have other rows:\n{run}\n{expected}")
    return float(run["cpu"])


def _in_process(reading: Reading, workload: Workload, *options: object) -> float:
    config = workload.project().config
    with on_cores(1):
        return _cpu(reading, workload, "--source", config, *options)


def _through_grpc(reading: Reading, workload: Workload, route: str) -> float:
    with workload.project() as project, on_cores(2):
        project.env |= ROUTES[route]
        master = project.start_readers(workers=1)
        services = [role.pid for role in project.roles]
        cpu = _cpu(
            reading,
            workload,
            "--source",
            master.url,
            "--warm-ups",
            WARM_UPS,
            "--services",
            *services,
        )
        check_route(route, worker=project.roles[1])
    return cpu


def _speeds(reading: Reading) -> str:
    rows = []
    for workload in WORKLOADS:
        times = {
            "in process": _in_process(reading, workload),
            "in process, shuffled": _in_process(reading, workload, "--shuffle"),
            **{route: _through_grpc(reading, workload, route) for route in ROUTES},
        }
        rows += [
            [
                f"{workload.title}, {route}",
                f"{workload.rows / cpu:,.0f}",
                *reading.over_peers(cpu, workload).values(),
            ]
            for route, cpu in times.items()
        ]
    peers = (f"Over {title}" for title in reading.over_peers(1, CRITEO))
    return markdown_table(["Up to the hand-over", "Input rows per CPU-second", *peers], rows)


def _bytes() -> str:
    def share(workload: Workload, options: list[str]) -> str:
        source = ["--source", workload.project().config, "--passes", 0]
        run: dict[str, Any] = run_module("handover_case", workload.name, *source, *options)
        return f"{run['bytes'] / run['rows']:,.0f} ({run['bytes'] / run['finished_bytes']:.0%})"

    rows = [[cut, *(share(w, options) for w in WORKLOADS)] for cut, options in CUTS.items()]
    title = "Bytes handed over for a row (of its finished tensors)"
    return markdown_table([title, *(workload.title for workload in WORKLOADS)], rows)


def measure(reading: Reading) -> str:
    return f"{_speeds(reading)}\n\n{_bytes()}"
