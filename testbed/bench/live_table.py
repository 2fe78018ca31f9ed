"""What a table that was written in small commits costs, once merged, beside an imported one."""

from collections.abc import Sequence

from testbed.bench.launch import on_cores
from testbed.bench.reading import Reading
from testbed.bench.report import markdown_table
from testbed.bench.workloads import CRITEO
from testbed.project import Project


def measure(reading: Reading, commit_sizes: Sequence[int]) -> str:
    def cpu_and_bytes(project: Project) -> tuple[float, int]:
        with on_cores(1):
            cpu = reading.contend("headrace", CRITEO, "--source", project.config).cpu
        stored = (path for path in (project.folder / "table").rglob("*") if path.is_file())
        return cpu, sum(path.stat().st_size for path in stored)

    projects = {"Imported": CRITEO.project()}
    projects |= {f"{rows} rows a commit": CRITEO.live_project(rows) for rows in commit_sizes}
    costs = {title: cpu_and_bytes(project) for title, project in projects.items()}
    imported_cpu, imported_bytes = costs["Imported"]
    return markdown_table(
        ["Table", "Input rows per CPU-second", "CPU over imported", "Bytes a row", "Over imported"],
        [
            [
                title,
                f"{CRITEO.rows / cpu:,.0f}",
                f"{cpu / imported_cpu:.2f}×",
                f"{size / CRITEO.rows:.1f}",
                f"{size / imported_bytes:.2f}×",
            ]
            for title, (cpu, size) in costs.items()
        ],
    )
