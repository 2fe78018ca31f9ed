"""Measures the way from files to batches: Headrace, its peers, the floor, and the remote path."""

import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from testbed.bench.launch import cpu_seconds_of, on_cores, run_module
from testbed.bench.report import markdown_table
from testbed.bench.workloads import CRITEO, WORKLOADS, Workload
from testbed.checkout import BINARY
from testbed.project import Role

FLOOR = BINARY.with_name("headrace-floor")
PEERS = {
    "pyarrow": "pyarrow + NumPy",
    "polars": "Polars",
    "duckdb": "DuckDB",
    "ray": "Ray Data",
    "tfdata": "tf.data",
}
# The two quickest peers also read files compressed as lightly as most of Headrace's pages are.
LIGHT_PEERS = {f"{name}-light": f"{PEERS[name]}, light zstd" for name in ("pyarrow", "polars")}
TITLES = {"floor": "Floor", "headrace": "Headrace", **PEERS, **LIGHT_PEERS}
# The worker's settings for each way to the trainer.
ROUTES: dict[str, dict[str, str]] = {
    "gRPC, shared memory": {},
    "gRPC, socket": {"HEADRACE__WORKER__SHARED_MEMORY": "0B"},
}


@dataclass
class Result:
    """The best of a contender's passes, and sums of what it yielded."""

    rows: int
    sums: list[float]
    wall: float
    cpu: float
    own_cpu: float
    others_cpu: float


def check_same_rows(name: str, result: Result, other_name: str, other: Result) -> None:
    # Only sums of logarithms need the tolerance: counts this small must be equal to pass it.
    if result.rows != other.rows or not np.allclose(result.sums, other.sums, rtol=3e-7, atol=0):
        raise SystemExit(f"{name} and {other_name} gave different rows:\n{result}\n{other}")


def check_route(route: str, worker: Role) -> None:
    """A loader's first replies always come through the socket, and later ones may fall back to it."""
    shared, sent = (
        worker.metric(f"headrace_worker_{way}_bytes_total") for way in ("shared", "sent")
    )
    if (shared > 0) if ROUTES[route] else (shared < 2 * sent):
        raise SystemExit(f"{route}: {shared:,.0f} bytes were shared, and {sent:,.0f} sent")


def _sizes(workloads: Sequence[Workload]) -> str:
    def bytes_a_row(workload: Workload) -> list[str]:
        table = (workload.project().folder / "table").rglob("*.parquet")
        layouts = (table, workload.plain_files(), replace(workload, light=True).plain_files())
        sizes = (sum(file.stat().st_size for file in files) for files in layouts)
        return [f"{size / workload.rows:,.0f}" for size in sizes]

    names = ["Headrace's table", "Plain files", "Plain files, light zstd"]
    rows = list(zip(names, *map(bytes_a_row, workloads), strict=True))
    return markdown_table(["Bytes a row", *(workload.title for workload in workloads)], rows)


class Reading:
    """Each figure is measured once, however many tables use it."""

    def __init__(self, contenders: Sequence[str], passes: int) -> None:
        self.contenders = [name for name in TITLES if name in contenders]
        groups = {"the fastest peer": PEERS, "the fastest on light zstd": LIGHT_PEERS}
        chosen = {title: peers.keys() & contenders for title, peers in groups.items()}
        self._peer_groups = {title: peers for title, peers in chosen.items() if peers}
        self.passes = passes
        self._first: dict[str, tuple[str, Result]] = {}
        self.rates: dict[str, dict[str, float]] = {}
        self._in_process = functools.cache(self._measure_in_process)

    def contend(self, contender: str, workload: Workload, *options: object) -> Result:
        passes = 1 if contender == "ray" else self.passes  # its passes take many times longer
        arguments = [contender.removesuffix("-light"), workload.name, "--passes", passes, *options]
        result = Result(**run_module("contender", *arguments))
        check_same_rows(
            contender, result, *self._first.setdefault(workload.name, (contender, result))
        )
        rate = workload.rows / result.cpu
        print(f"{workload.name}, {contender}: {rate:,.0f} rows per CPU-second", file=sys.stderr)
        return result

    def _measure_in_process(self, contender: str, name: str) -> Result:
        workload = replace(WORKLOADS[name], light=contender in LIGHT_PEERS)
        workload.plain_files()
        options: list[object] = ["--light"] if workload.light else []
        if contender == "headrace":
            options = ["--source", workload.project().config]
        with on_cores(1):
            return self.contend(contender, workload, *options)

    def _cpu(self, contender: str, workload: Workload) -> float:
        if contender != "floor":
            return self._in_process(contender, workload.name).cpu
        command = [FLOOR, workload.project().config, *workload.columns_read]
        with on_cores(1):
            return min(cpu_seconds_of(command) for _ in range(self.passes + 1))

    def _times_faster(self, cpu: float, peers: set[str], workload: Workload) -> str:
        return f"{min(self._cpu(peer, workload) for peer in peers) / cpu:.1f}×"

    def over_peers(self, cpu: float, workload: Workload) -> dict[str, str]:
        """How many times faster than each group's best peer a pass of `cpu` seconds is."""
        groups = self._peer_groups.items()
        return {title: self._times_faster(cpu, peers, workload) for title, peers in groups}

    def first_result(self, workload: Workload) -> Result:
        """What every contender must yield."""
        if workload.name not in self._first:
            self._in_process("pyarrow", workload.name)
        return self._first[workload.name][1]

    def in_process(self, workloads: Sequence[Workload]) -> str:
        for workload in workloads:
            self.rates[workload.title] = {
                TITLES[name]: workload.rows / self._cpu(name, workload) for name in self.contenders
            }
        rows = [
            [TITLES[name], *(f"{rates[TITLES[name]]:,.0f}" for rates in self.rates.values())]
            for name in self.contenders
        ]
        if "headrace" in self.contenders:
            for title, peers in self._peer_groups.items():
                ratios = (self._times_faster(self._cpu("headrace", w), peers, w) for w in workloads)
                rows.append([f"**Headrace over {title}**", *(f"**{ratio}**" for ratio in ratios)])
        speeds = markdown_table(["Input rows per CPU-second", *self.rates], rows)
        return f"{speeds}\n\n{_sizes(workloads)}"

    def _measure_remotely(self, route: str) -> Result:
        with CRITEO.project() as project, on_cores(2):
            project.env |= ROUTES[route]
            master = project.start_readers(workers=1)
            services = [role.pid for role in project.roles]
            result = self.contend(
                "headrace", CRITEO, "--source", master.url, "--services", *services
            )
            check_route(route, worker=project.roles[1])
        return result

    def remote(self) -> str:
        rows = []
        for route in ROUTES:
            result = self._measure_remotely(route)
            counted = {
                "Master, worker and trainer": result.cpu,
                "Master and worker": result.others_cpu,
                "The trainer alone": result.own_cpu,
            }
            rows += [
                [route, who, f"{CRITEO.rows / cpu:,.0f}", *self.over_peers(cpu, CRITEO).values()]
                for who, cpu in counted.items()
            ]
        comparisons = (f"Over {title}" for title in self._peer_groups)
        titles = ["Route", "CPU counted", "Input rows per CPU-second", *comparisons]
        return markdown_table(titles, rows)
