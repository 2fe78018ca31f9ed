"""`import --order-by` on ten times its memory budget, beside a plain import of the same rows."""

import math
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import headrace
from testbed.bench.launch import children_cpu_seconds, on_cores
from testbed.bench.report import markdown_table
from testbed.bench.workloads import CRITEO
from testbed.oversized import run_measured
from testbed.project import Project

BUDGET_MIB = 512
TIMES_THE_BUDGET = 10
# Hashed, so that every run spans all values and the merge takes from all of them at once.
COLUMN = CRITEO.ids[0]


def count_rows(project: Project, *, must_be_sorted: bool) -> int:
    job = {"name": "check", "batch_size": 65_536, "passthrough": [COLUMN]}
    rows = 0
    last: list[pa.Array] = []
    with headrace.Loader(str(project.config), job) as loader:
        for batch in loader:
            assert batch.passthrough is not None
            values = pa.chunked_array([*last, batch.passthrough[COLUMN]])
            if must_be_sorted and not values.equals(values.take(pc.sort_indices(values))):
                raise SystemExit(f"The rows after {rows} are not in order of {COLUMN}.")
            rows, last = rows + len(batch), [batch.passthrough[COLUMN][-1:]]
    return rows


def measure(scale: float = 1) -> str:
    budget = max(round(BUDGET_MIB * scale), 1)
    files = CRITEO.plain_files()
    file_mib = pq.read_table(files[0]).nbytes / (1 << 20)
    count = math.ceil(TIMES_THE_BUDGET * budget / file_mib)
    inputs = [files[number % len(files)] for number in range(count)]
    rows = count * CRITEO.rows_a_file

    results = {}
    for flags in ((), ("--order-by", COLUMN)):
        with tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder, on_cores(2):
            config = {**CRITEO.config(), "ingest": {"memory": f"{budget}MiB"}}
            project = Project(Path(folder), config)
            project.run("init")
            before = children_cpu_seconds()
            run = run_measured(project, "import", *inputs, "--again", *flags)
            results[flags] = (children_cpu_seconds() - before, run.peak_mib)
            if run.exit_code != 0 or count_rows(project, must_be_sorted=bool(flags)) != rows:
                raise SystemExit(f"The import did not keep all {rows} rows:\n{run.stderr}")

    plain_cpu = results[()][0]
    title = f"{rows:,} rows, {count * file_mib:,.0f} MiB in Arrow, a budget of {budget} MiB"
    return markdown_table(
        [title, "Rows per CPU-second", "CPU over plain", "Peak MiB", "Over the budget"],
        [
            [
                "`import --order-by`" if flags else "`import`",
                f"{rows / cpu:,.0f}",
                f"{cpu / plain_cpu:.1f}×",
                f"{peak:,}",
                f"{peak / budget:.2f}×",
            ]
            for flags, (cpu, peak) in results.items()
        ],
    )
