"""Peak memory on small inputs that stand for large ones, and while merging, at the default budget.

`python -m testbed.bench.blowups BINARY...` compares builds.
"""

import gzip
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import headrace
from testbed import oversized
from testbed.bench.report import markdown_table
from testbed.checkout import BINARY
from testbed.process import wait_for
from testbed.project import Project, Role


@contextmanager
def new_project(binary: Path, columns: dict[str, str], **sections: Any) -> Iterator[Project]:
    config = {"table": {"name": "bench"}, "columns": columns, **sections}
    with (
        tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder,
        Project(Path(folder), config, binary) as project,
    ):
        project.run("init")
        yield project


def node_peak(send: Callable[[Role], int], binary: Path) -> int:
    """Of a node with its own compactor, once the rows are in the table."""
    with new_project(binary, oversized.WIDE_COLUMNS) as project:
        node = project.start("ingest")
        rows = send(node)
        committed = partial(node.metric, "headrace_compactor_rows_committed_total")
        wait_for(lambda: committed() == rows, "the rows to be committed", timeout=600)
        return oversized.peak_mib(node.pid)


def posts(body: bytes, count: int) -> Callable[[Path], int]:
    return partial(node_peak, lambda node: oversized.post_at_once(node, body, count))


def send_arrow(node: Role) -> int:
    with headrace.Producer(node.url) as producer:
        producer.send(pa.table({"id": np.arange(oversized.WIDE_ROWS)}))
    return oversized.WIDE_ROWS


def imports(make_file: Callable[[], bytes]) -> Callable[[Path], int]:
    content = cache(make_file)

    def peak(binary: Path) -> int:
        with new_project(binary, oversized.FILE_COLUMNS) as project:
            path = project.write("input.parquet", content())
            return oversized.run_measured(project, "import", path, binary=binary).peak_mib

    return peak


def merge_peak(file_mib: int, binary: Path) -> int:
    upkeep = {"file_size": f"{file_mib}MiB"}
    with new_project(binary, oversized.FILE_COLUMNS, upkeep=upkeep) as project:
        oversized.fill_with_noise(project, files=file_mib // 4 - 1, mib_each=4)
        return oversized.run_measured(project, "upkeep", binary=binary).peak_mib


def cases() -> dict[str, Callable[[Path], int]]:
    narrow = oversized.narrow_rows()
    return {
        "A request of 60,000 rows that name 1 of 500 columns": posts(narrow, 1),
        "32 of those at once": posts(narrow, 32),
        "The same under gzip, 8 at once": posts(gzip.compress(narrow), 8),
        "The same as Arrow, once": partial(node_peak, send_arrow),
        "8 at once whose rows each name another column": posts(oversized.scattered_rows(), 8),
        "32 at once with 1 full row in 12": posts(oversized.padded_rows(), 32),
        "Parquet: a list of 100 M items": imports(oversized.one_long_list),
        "Parquet: a list of 100 M nulls": imports(oversized.one_list_of_nulls),
        "Parquet: 300 long lists among short ones": imports(oversized.uneven_lists),
        "Parquet: 500 MB of shared prefixes": imports(oversized.shared_prefixes),
        "Parquet: a page of 300 MB": imports(oversized.one_huge_page),
        "Merging into 64 MiB": partial(merge_peak, 64),
        "Merging into 256 MiB": partial(merge_peak, 256),
    }


def measure(binaries: Sequence[Path] = (BINARY,)) -> str:
    names = ["Peak resident MiB"] if len(binaries) == 1 else list(map(str, binaries))
    rows = [[name, *(str(peak(binary)) for binary in binaries)] for name, peak in cases().items()]
    return markdown_table(["Input", *names], rows)


if __name__ == "__main__":
    print(measure([Path(argument).resolve() for argument in sys.argv[1:]] or [BINARY]))
