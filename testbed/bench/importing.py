"""`headrace import` of Criteo's TSV, beside pyarrow's conversion of it to plain zstd Parquet."""

import json
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import headrace
from testbed.bench.launch import cpu_seconds_of, on_cores, run_module
from testbed.bench.report import markdown_table
from testbed.bench.workloads import CRITEO, DATA_VERSION
from testbed.checkout import BINARY, cached
from testbed.project import Project

FILES = 4
ROWS = FILES * CRITEO.rows_a_file


def tsv_file() -> Path:
    """Tab-separated with no header, as Criteo publishes it."""

    def write(folder: Path) -> None:
        rows = pa.concat_tables(map(pq.read_table, CRITEO.plain_files()[:FILES]))
        options = pa.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
        pa.csv.write_csv(rows, folder / "criteo.tsv", options)

    return cached(f"bench/criteo-tsv-{ROWS}-v{DATA_VERSION}", write) / "criteo.tsv"


def convert_with_pyarrow(output: str) -> float:
    """Returns the CPU seconds that it took, without the interpreter's start-up."""
    schema = pa.schema(CRITEO.columns)
    start = time.process_time()
    reader = pa.csv.open_csv(
        tsv_file(),
        pa.csv.ReadOptions(column_names=schema.names, use_threads=False, block_size=16 << 20),
        pa.csv.ParseOptions(delimiter="\t", quote_char=False),
        pa.csv.ConvertOptions(column_types=schema, strings_can_be_null=True, null_values=[""]),
    )
    with pq.ParquetWriter(output, schema, compression="zstd") as writer:
        for batch in reader:
            writer.write_batch(batch)
    return time.process_time() - start


def rows_in(project: Project) -> int:
    job = {"name": "count", "batch_size": 65_536, "labels": [{"columns": ["click"]}]}
    with headrace.Loader(str(project.config), job) as loader:
        return sum(map(len, loader))


def measure(passes: int) -> str:
    source = tsv_file()
    ours, theirs = [], []
    for _ in range(passes):
        with tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder, on_cores(1):
            project = Project(Path(folder), CRITEO.config())
            project.run("init")
            ours.append(cpu_seconds_of([BINARY, "import", source], project.folder))
            plain = project.folder / "plain.parquet"
            theirs.append(run_module("importing", plain))
            if not rows_in(project) == pq.read_metadata(plain).num_rows == ROWS:
                raise SystemExit(f"Headrace and pyarrow did not both keep all {ROWS} rows.")
            table = (project.folder / "table").rglob("*.parquet")
            sizes = sum(file.stat().st_size for file in table), plain.stat().st_size
    names = ("`headrace import`, encrypted", "pyarrow, plain")
    return markdown_table(
        ["TSV to zstd Parquet", "Rows per CPU-second", "Over pyarrow", "Bytes a row"],
        [
            [name, f"{ROWS / cpu:,.0f}", f"{min(theirs) / cpu:.1f}×", f"{size / ROWS:.1f}"]
            for name, cpu, size in zip(names, (min(ours), min(theirs)), sizes, strict=True)
        ],
    )


if __name__ == "__main__":
    print(json.dumps(convert_with_pyarrow(sys.argv[1])))
