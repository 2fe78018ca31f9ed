"""Measures the way from files to batches: Headrace, its peers, the floor, and the remote path."""

import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from testbed.bench.launch import cpu_seconds_of, on_cores, run_module
from testbed.bench.report import markdown_table
from testbed.bench.workloads import CRITEO, WORKLOADS, Workload
from testbed.checkout import BINARY

FLOOR = BINARY.with_name("headrace-floor")
PEERS = {"pyarrow": "pyarrow + NumPy", "polars": "Polars", "duckdb": "DuckDB", "ray": "Ray Data"}
TITLES = {"floor": "Floor", "headrace": "Headrace", **PEERS}


@dataclass
class Result:
    """The best of a contender's passes, and sums of what it yielded."""

    rows: int
    sums: list[float]
    wall: float
    cpu: float
    own_cpu: float


def check_same_rows(name: str, result: Result, other_name: str, other: Result) -> None:
    # Only sums of logarithms need the tolerance: counts this small must be equal to pass it.
    if result.rows != other.rows or not np.allclose(result.sums, other.sums, rtol=3e-7, atol=0):
        raise SystemExit(f"{name} and {other_name} gave different rows:\n{result}\n{other}")


class Reading:
    """Each figure is measured once, however many tables use it."""

    def __init__(self, contenders: Sequence[str], passes: int) -> None:
        self.contenders = [name for name in TITLES if name in contenders]
        self._peers = [name for name in PEERS if name in contenders]
        self._passes = passes
        self._first: dict[str, tuple[str, Result]] = {}
        self.rates: dict[str, dict[str, float]] = {}
        self._in_process = functools.cache(self._measure_in_process)

    def _contend(self, contender: str, workload: Workload, *options: object) -> Result:
        passes = min(self._passes, 2) if contender == "ray" else self._passes
        arguments = [contender, workload.name, "--passes", passes, *options]
        result = Result(**run_module("contender", *arguments))
        check_same_rows(
            contender, result, *self._first.setdefault(workload.name, (contender, result))
        )
        rate = workload.rows / result.cpu
        print(f"{workload.name}, {contender}: {rate:,.0f} rows per CPU-second", file=sys.stderr)
        return result

    def _measure_in_process(self, contender: str, name: str, cores: int) -> Result:
        workload = WORKLOADS[name]
        options = ["--source", workload.project().config] if contender == "headrace" else []
        workload.plain_files()
        with on_cores(cores):
            return self._contend(contender, workload, *options)

    def _cpu(self, contender: str, workload: Workload) -> float:
        if contender != "floor":
            return self._in_process(contender, workload.name, 1).cpu
        command = [FLOOR, workload.project().config, *workload.columns_read]
        with on_cores(1):
            return min(cpu_seconds_of(command) for _ in range(self._passes + 1))

    def _fastest_peer_cpu(self, workload: Workload) -> float:
        return min((self._cpu(peer, workload) for peer in self._peers), default=float("nan"))

    def in_process(self, workloads: Sequence[Workload]) -> str:
        for workload in workloads:
            self.rates[workload.title] = {
                TITLES[name]: workload.rows / self._cpu(name, workload) for name in self.contenders
            }
        rows = [
            [TITLES[name], *(f"{rates[TITLES[name]]:,.0f}" for rates in self.rates.values())]
            for name in self.contenders
        ]
        if self._peers and "headrace" in self.contenders:
            ratios = (self._fastest_peer_cpu(w) / self._cpu("headrace", w) for w in workloads)
            rows.append(["**Headrace over the fastest peer**", *(f"**{r:.1f}×**" for r in ratios)])
        return markdown_table(["Input rows per CPU-second", *self.rates], rows)

    def remote(self) -> str:
        with CRITEO.project() as project, on_cores(2):
            master = project.start_readers(workers=1)
            services = [role.pid for role in project.roles]
            result = self._contend(
                "headrace", CRITEO, "--source", master.url, "--services", *services
            )
        peer = self._fastest_peer_cpu(CRITEO)
        rows = [
            [who, f"{CRITEO.rows / cpu:,.0f}", f"{peer / cpu:.1f}×"]
            for who, cpu in (
                ("Master, worker and trainer", result.cpu),
                ("The trainer alone", result.own_cpu),
            )
        ]
        return markdown_table(
            ["CPU counted", "Input rows per CPU-second", "Over the fastest peer"], rows
        )

    def threads(self) -> str:
        one, two = (self._in_process("headrace", CRITEO.name, cores).wall for cores in (1, 2))
        rows = [
            [cores, f"{CRITEO.rows / wall:,.0f}", f"{one / wall:.2f}×"]
            for cores, wall in (("1", one), ("2", two))
        ]
        return markdown_table(["Threads and cores", "Input rows a second", "Over one"], rows)
