"""One worker's throughput from a folder, from MinIO, and from MinIO with 30 ms on every request."""

import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
from pyarrow.fs import copy_files

import headrace
from testbed.bench.reordering import copy_of
from testbed.bench.report import markdown_table
from testbed.bench.workloads import CRITEO, WIDE, Workload
from testbed.minio import Minio, running_minio
from testbed.project import Project
from testbed.s3_proxy import S3Proxy

DELAY = 0.030
PASSES = 2
# With how many times the rows are imported, so that a pass lasts well beyond its first requests.
TABLES = ((CRITEO, 3), (WIDE, 8))


class Pass(NamedTuple):
    seconds: float
    other_core_busy: float


@contextmanager
def on_core(core: int) -> Iterator[None]:
    """Confines the threads and processes that the block starts."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [core])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def prepare(folder: Path, workload: Workload, copies: int) -> None:
    """Makes the table, with its columns reordered if the job reads only some."""
    project = copy_of(workload, folder)
    for _ in range(copies - 1):
        project.run("import", "--again", *workload.plain_files())
    if len(workload.columns_read) < len(workload.columns):
        with headrace.Loader(project.config, workload.job()) as loader:
            next(iter(loader))
        project.run("upkeep", "--reorder", timeout=900)


def best_pass(
    folder: Path, workload: Workload, store: str, env: Mapping[str, str], core: int
) -> Pass:
    """From the first batch to the last. Each worker is new, and knows no footer."""
    config = workload.config()
    config["table"] |= {"store": store}
    passes = []
    [other_core] = os.sched_getaffinity(0)
    with Project(folder, config) as project:
        master = project.start("master", env=env)
        for salt in range(PASSES):
            with on_core(core):
                worker = project.start("worker", "--master", master.url, env=env)
            with headrace.Loader(master.url, workload.job(salt)) as loader:
                batches = iter(loader)
                next(batches)
                psutil.cpu_percent(percpu=True)
                began = time.perf_counter()
                for _ in batches:
                    pass
                seconds = time.perf_counter() - began
                passes.append(Pass(seconds, psutil.cpu_percent(percpu=True)[other_core] / 100))
            worker.stop()
    return min(passes)


def compare(folder: Path, workload: Workload, minio: Minio, delay: float, core: int) -> list[Pass]:
    store = minio.new_store()
    objects = store.removeprefix("s3://")
    copy_files(str(folder / "table"), objects, destination_filesystem=minio.files())
    with S3Proxy(minio.port, delay=delay) as proxy:
        places = [("table", {}), (store, minio.env), (store, minio.env_through(proxy.url))]
        return [best_pass(folder, workload, place, env, core) for place, env in places]


def measure(tables: Sequence[tuple[Workload, int]] = TABLES, delay: float = DELAY) -> str:
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise SystemExit("This part needs two cores: one for the worker, and one for the rest.")
    rows = []
    for workload, copies in tables:
        with tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder:
            prepare(Path(folder), workload, copies)
            with on_core(cores[0]), running_minio() as minio:
                local, near, far = compare(Path(folder), workload, minio, delay, cores[-1])
        rates = [f"{copies * workload.rows / run.seconds:,.0f}" for run in (local, near, far)]
        kept = [f"**{run.seconds / far.seconds:.0%}**" for run in (local, near)]
        rows.append([workload.title, *rates, *kept, f"{far.other_core_busy:.0%}"])
    places = ["Folder", "MinIO", f"MinIO + {delay * 1e3:g} ms"]
    kept = ["Kept of the folder's", "Of MinIO's", "Other core busy"]
    return markdown_table(["Input rows a second", *places, *kept], rows)
