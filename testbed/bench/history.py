"""What opening, committing and a master cost after 10,000 commits, and after 1,000,000."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import psutil

from testbed.bench.report import markdown_table
from testbed.bench.workloads import HISTORY
from testbed.project import Project

CONFIG = {"table": {"name": "history"}, "columns": {"user": "int64"}}
FIGURES = {
    "open_ms": "Opening the table, ms",
    "commit_ms": "A commit, synced to disk, ms",
    "find_ms": "Finding an old block with nothing cached, ms",
    "peak_mib": "Peak memory of doing those and listing every block, MiB",
    "master_mib": "A master's resident memory, MiB",
    "checkpoint_kib": "A checkpoint, KiB",
    "log_files": "Files in `log/`",
}


def figures_after(commits: int) -> dict[str, float]:
    with (
        tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder,
        Project(Path(folder), CONFIG) as project,
    ):
        project.run("init")
        subprocess.run([HISTORY, "grow", project.config, str(commits)], check=True)
        # Otherwise the commits that are timed would wait for the history to reach the disk.
        os.sync()
        table = project.folder / "table"
        log_files = len(list(table.glob("log/*")))
        figures: dict[str, float] = json.loads(
            subprocess.check_output([HISTORY, "measure", project.config])
        )
        master = project.start("master")
        master.status()
        checkpoints = [path.stat().st_size for path in table.glob("checkpoints/*")]
        return figures | {
            "master_mib": psutil.Process(master.pid).memory_info().rss / 2**20,
            "checkpoint_kib": sum(checkpoints) / len(checkpoints) / 1024,
            "log_files": log_files,
        }


def measure(sizes: Sequence[int] = (10_000, 1_000_000)) -> str:
    columns = [figures_after(commits) for commits in sizes]

    def shown(figure: float) -> str:
        return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"

    return markdown_table(
        ["After", *(f"{commits:,} commits" for commits in sizes)],
        [[title, *(shown(column[key]) for column in columns)] for key, title in FIGURES.items()],
    )
