"""Runs one contender on one workload, alone in this process, and prints its timings as JSON.

An untimed first pass warms caches and sums what the contender yields, so that it can be checked
against the others. Start-up and imports are not timed.
"""

import argparse
import importlib
import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import psutil

from testbed.bench.workloads import BATCH_SIZE, BUCKETS, WORKLOADS, Workload


def summarise(batches: Iterable[Any], workload: Workload) -> dict[str, Any]:
    """Sums that depend on which rows were kept, but neither on their order nor on the hash."""
    sizes, sums = [], []
    for batch in batches:
        rows = len(batch.labels)
        ids = batch.lengths.reshape(-1, rows).sum(axis=1)
        layout = [(array.dtype, array.flags.c_contiguous) for array in (batch.dense, batch.values)]
        if layout != [(np.float32, True), (np.int32, True)] or len(batch.values) != ids.sum():
            raise RuntimeError("a batch is not in KeyedJaggedTensor layout")
        if not 0 <= batch.values.min() <= batch.values.max() < BUCKETS:
            raise RuntimeError("a batch has ids outside the embedding table")
        hashed_ids = ids[: len(ids) - len(workload.bucketized)].sum()
        totals = [batch.labels.sum(), batch.values[hashed_ids:].sum()]
        if workload.shared:
            lengths = batch.shared.lengths.reshape(len(workload.shared), -1)
            ids = np.concatenate([ids, lengths[:, batch.shared.inverse].sum(axis=1)])
        sizes.append(rows)
        sums.append(np.concatenate([totals, ids, batch.dense.sum(axis=0, dtype=np.float64)]))
    if set(sizes[:-1]) != {BATCH_SIZE}:
        raise RuntimeError(f"batches are not of {BATCH_SIZE} rows")
    return {"rows": sum(sizes), "sums": np.sum(sums, axis=0).tolist()}


def cpu_seconds(processes: Iterable[psutil.Process]) -> dict[int, float]:
    used = {}
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            used[process.pid] = sum(process.cpu_times()[:2])
    return used


def timed_pass(batches: Callable[[], Iterable[Any]], services: list[int]) -> dict[str, float]:
    """Times a pass. The CPU time includes this process's children and the services."""

    def others() -> dict[int, float]:
        children = psutil.Process().children(recursive=True)
        return cpu_seconds([*children, *map(psutil.Process, services)])

    before = others()
    wall, own = time.perf_counter(), time.process_time()
    for _ in batches():
        pass
    wall, own = time.perf_counter() - wall, time.process_time() - own
    helping = sum(seconds - before.get(pid, 0) for pid, seconds in others().items())
    return {"wall": wall, "cpu": own + helping, "own_cpu": own, "others_cpu": helping}


def headrace_batches(source: str, workload: Workload, salt: int) -> Iterator[Any]:
    import headrace

    with headrace.Loader(source, workload.job(salt)) as loader:
        yield from loader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    peers = ["pyarrow", "polars", "duckdb", "ray", "tfdata"]
    parser.add_argument("contender", choices=["headrace", *peers])
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--light", action="store_true", help="a peer reads light zstd files")
    parser.add_argument("--shared", nargs="*", default=[], help="columns that Headrace shares")
    parser.add_argument("--source", help="Headrace's config or address")
    parser.add_argument("--services", type=int, nargs="*", default=[], help="process ids")
    arguments = parser.parse_args()
    workload = replace(
        WORKLOADS[arguments.workload], light=arguments.light, shared=tuple(arguments.shared)
    )
    salts = count()
    source = arguments.source
    if arguments.contender == "headrace" and not source:
        # Outside the passes, since finding the table hashes the binary.
        source = str(workload.project(reimport=False).config)

    def batches() -> Iterable[Any]:
        if arguments.contender == "headrace":
            return headrace_batches(source, workload, next(salts))
        peer = importlib.import_module(f"testbed.bench.peers.with_{arguments.contender}")
        peer_batches: Iterable[Any] = peer.batches(workload)
        return peer_batches

    summary = summarise(batches(), workload)
    passes = [timed_pass(batches, arguments.services) for _ in range(arguments.passes)]
    best = {measure: min(timing[measure] for timing in passes) for measure in passes[0]}
    print(json.dumps(summary | best))


if __name__ == "__main__":
    main()
