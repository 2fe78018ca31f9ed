"""A lake of very many small files: its first import, and a pass that finds nothing new."""

import os
import tempfile
import time
from pathlib import Path

from testbed.bench.launch import cpu_seconds_of
from testbed.bench.report import markdown_table
from testbed.checkout import BINARY
from testbed.opens import Opens
from testbed.project import Project

FILES = 100_000
FILES_A_FOLDER = 1_000
ROWS_A_FILE = 10
IDLE_CPU_SECONDS = 2
CONFIG = {"table": {"name": "t"}, "columns": {"id": "int64", "item": "string", "hour": "int32"}}


def write_lake(lake: Path, files: int) -> None:
    for file in range(files):
        folder = lake / f"hour={file // FILES_A_FOLDER}"
        if file % FILES_A_FOLDER == 0:
            folder.mkdir(parents=True)
        ids = range(file * ROWS_A_FILE, (file + 1) * ROWS_A_FILE)
        rows = "".join(f"{id},item-{id % 977}\n" for id in ids)
        (folder / f"part-{file:06}.csv").write_text("id,item\n" + rows)


def one_pass(project: Project, lake: Path) -> tuple[float, float]:
    """The CPU and wall seconds of the whole command, which opens the table and its ledger."""
    start = time.monotonic()
    cpu = cpu_seconds_of([BINARY, "import", lake], project.folder)
    return cpu, time.monotonic() - start


def measure(passes: int, scale: float) -> str:
    files = round(FILES * scale)
    with tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder:
        project, lake = Project(Path(folder), CONFIG), Path(folder, "lake")
        project.run("init")
        write_lake(lake, files)
        os.sync()
        first = one_pass(project, lake)
        with Opens(lake.iterdir()) as opens:
            idle = min(one_pass(project, lake) for _ in range(passes))
        count = project.run("sql", "SELECT count(*) FROM t", "--json").stdout
        if str(files * ROWS_A_FILE) not in count:
            raise SystemExit(f"The table should have {files * ROWS_A_FILE} rows, not {count}")
    if opens.files or not opens.listings:
        raise SystemExit(f"Idle passes opened {len(opens.files)} files, {opens.listings} folders.")
    verdict = "met" if idle[0] < IDLE_CPU_SECONDS else "**missed**"
    return markdown_table(
        [f"{files:,} files of {ROWS_A_FILE} rows", "CPU seconds", "Files a second", "Target"],
        [
            ["First import", f"{first[0]:.2f}", f"{files / first[1]:,.0f}", ""],
            [
                f"Idle pass, {len(opens.files)} files opened",
                f"{idle[0]:.2f}",
                f"{files / idle[1]:,.0f}",
                f"under {IDLE_CPU_SECONDS} s: {verdict}",
            ],
        ],
    )
