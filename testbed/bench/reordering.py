"""Requests and over-read bytes on the wide table, before and after its columns are reordered."""

import shutil
import tempfile
from pathlib import Path

import headrace
from testbed.bench.report import markdown_table
from testbed.bench.workloads import WIDE, Workload
from testbed.project import Project

# The defaults for each kind of store. Requests depend on the gap alone, so a folder serves for both.
GAPS = {"S3": {"read_gap": "512KiB"}, "a folder": {}}
COUNTERS = ("read_requests", "read_bytes", "over_read_bytes")


def copy_of(workload: Workload, folder: Path) -> Project:
    shutil.copytree(workload.project().folder, folder, dirs_exist_ok=True)
    return Project(folder)


def one_pass(folder: Path, workload: Workload, worker: dict[str, str]) -> list[str]:
    with Project(folder, workload.config() | {"worker": worker}) as project:
        master = project.start_readers(workers=1)
        with headrace.Loader(master.url, workload.job()) as loader:
            for _ in loader:
                pass
        reader = project.roles[-1]
        requests, read, over = (reader.metric(f"headrace_store_{name}_total") for name in COUNTERS)
    return [f"{requests:,.0f}", f"{read / requests / 1024:,.0f}"] + [
        f"{size / 2**20:,.1f}" for size in (read, over)
    ]


def measure(workload: Workload = WIDE) -> str:
    with tempfile.TemporaryDirectory(prefix="headrace-bench-") as name:
        project = copy_of(workload, Path(name))
        before = {store: one_pass(project.folder, workload, gap) for store, gap in GAPS.items()}
        project.run("upkeep", "--reorder", timeout=900)
        after = {store: one_pass(project.folder, workload, gap) for store, gap in GAPS.items()}
    rows = [
        [f"As on {store}, {when}", *figures[store]]
        for store in GAPS
        for when, figures in (("before", before), ("after", after))
    ]
    return markdown_table(
        ["One pass", "Requests", "KiB a request", "MiB read", "MiB over-read"], rows
    )
