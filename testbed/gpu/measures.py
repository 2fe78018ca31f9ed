"""Makes the benchmark's tables of rows, and has a process on so many cores measure each case."""

import os
import platform
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import torch

from testbed.bench.launch import on_cores, run_module
from testbed.bench.report import markdown_table
from testbed.bench.workloads import CRITEO, MULTI_HOT, Workload
from testbed.gpu.sizes import Sizes, sizes_for
from testbed.project import Project

TITLES = {
    "device": "Transforms on the device",
    "cpu": "Transforms on the CPU, then a copy",
    "pytorch": "pyarrow, then PyTorch operations",
    "pytorch-decoded": "PyTorch operations, reading not counted",
    "resident": "Batches already on the device",
}
DELIVERY = [(CRITEO, 1), (CRITEO, 8)]
TRAINING = [(CRITEO, 1), (MULTI_HOT, 4)]


def machine(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "No GPU"
    packages = ", ".join(f"{p} {version(p)}" for p in ("torch", "triton", "torchrec", "pyarrow"))
    cores = len(os.sched_getaffinity(0))
    return f"{name}, {cores} cores. Python {platform.python_version()}, {packages}."


def write_table(folder: Path, workload: Workload, sizes: Sizes) -> Path:
    """A table's config. Its rows are the workload's several times over, since drawing them is slow."""
    project = Project(folder, workload.config())
    project.run("init")

    def copy(number: int, file: Path) -> Path:
        # `import` would pass over a file whose bytes it has seen.
        rows = pq.read_table(file).replace_schema_metadata({"copy": str(number)})
        pq.write_table(rows, path := folder / f"{number:04}.parquet", compression="zstd")
        return path

    originals = sizes.of(workload).plain_files() * sizes.copies
    with ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0)))) as threads:
        files = list(threads.map(copy, range(len(originals)), originals))
    project.run("import", *files, timeout=900)
    for file in files:
        file.unlink()
    return project.config


def tables(device: torch.device) -> Iterator[tuple[str, str]]:
    """Each part's name and Markdown."""
    sizes, available = sizes_for(device), len(os.sched_getaffinity(0))
    note = machine(device)
    if device.type == "cpu":
        note += " A trial at tiny sizes in Triton's interpreter: the figures say nothing of a GPU."
    with tempfile.TemporaryDirectory(prefix="headrace-gpu-") as folder:
        configs: dict[str, Path] = {}

        def measure(what: str, workload: Workload, cores: int) -> tuple[str, dict[str, Any]]:
            if workload.name not in configs:
                configs[workload.name] = write_table(Path(folder, workload.name), workload, sizes)
            cores = min(cores, available)
            # Confined to its cores, a process would get fewer of PyTorch's threads than a trainer has.
            case = [what, workload.name, configs[workload.name], device, torch.get_num_threads()]
            with on_cores(cores):
                results = run_module("gpu_case", *case)
            return f"{workload.title}, {cores} core{'s' * (cores > 1)}", results

        cases = [measure("delivery", *case) for case in DELIVERY]
        rows = [[TITLES[feed], *(_rate(c[feed]) for _, c in cases)] for feed in cases[0][1]]
        header = ["Rows delivered a second", *(title for title, _ in cases)]
        yield "gpu-delivery", f"{note}\n\n{markdown_table(header, rows)}"

        cases = [measure("training", *case) for case in TRAINING]
        rows = [[TITLES[feed], *(_share(c, feed, sizes) for _, c in cases)] for feed in cases[0][1]]
        header = ["Share of the model's own rate", *(title for title, _ in cases)]
        yield "gpu-training", f"{note}\n\n{markdown_table(header, rows)}"


def _rate(timing: dict[str, float]) -> str:
    return f"{timing['rows'] / timing['seconds']:,.0f} ({_cores(timing)})"


def _share(case: dict[str, Any], feed: str, sizes: Sizes) -> str:
    steps, alone = (case[name]["steps"] / case[name]["seconds"] for name in (feed, "resident"))
    if feed == "resident":
        return f"{alone * sizes.batch_size:,.0f} rows a second"
    return f"{steps / alone:.1%} ({_cores(case[feed])})"


def _cores(timing: dict[str, float]) -> str:
    return f"{timing['cpu_seconds'] / timing['seconds']:.1f} cores used"
