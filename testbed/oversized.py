"""Small inputs that stand for very large ones, and the peak memory of what reads them."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from testbed.checkout import BINARY
from testbed.process import wait_for
from testbed.project import Project, Role

WIDE_COLUMNS = {"id": "int64"} | {f"c{number}": "int64" for number in range(1, 500)}
WIDE_ROWS = 60_000
FILE_COLUMNS = {"id": "int64", "items": "list<int64>", "text": "string"}

# A child's peak starts at its parent's size, so a small process stands between.
_LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss // 1024, os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Measured:
    peak_mib: int
    exit_code: int
    stdout: str
    stderr: str


def peak_mib(pid: int) -> int:
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    if peak is None:
        raise RuntimeError(f"process {pid} has ended")
    return int(peak[1]) // 1024


def run_measured(project: Project, *arguments: str | Path, binary: Path = BINARY) -> Measured:
    """Runs `headrace ARGUMENTS` in the project's folder."""
    result = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, binary, *arguments],
        cwd=project.folder,
        env={**os.environ, **project.env},
        capture_output=True,
        text=True,
        check=True,
        timeout=600,
    )
    stdout, _, last = result.stdout.rstrip("\n").rpartition("\n")
    peak, exit_code = map(int, last.split())
    return Measured(peak, exit_code, stdout, result.stderr)


def json_lines(rows: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows).encode()


def narrow_rows() -> bytes:
    """540 KB that are 240 MB as plain arrays."""
    return json_lines([{"id": 1}] * WIDE_ROWS)


def scattered_rows() -> bytes:
    """As `narrow_rows`, but every column has a value in some row."""
    return json_lines({"id": row, f"c{row % 499 + 1}": row} for row in range(WIDE_ROWS))


def padded_rows() -> bytes:
    """4 MB that are 40 MB as plain arrays, since only every twelfth row is full."""
    full = dict.fromkeys(WIDE_COLUMNS, 1)
    return json_lines(full if row % 12 == 0 else {"id": 1} for row in range(WIDE_ROWS // 6))


def post_at_once(node: Role, body: bytes, count: int) -> int:
    """Sends `count` requests together, each until it is taken. Returns the rows accepted."""

    def attempt() -> int | None:
        try:
            # A node that is swamped may take longer than `Role.post` waits.
            with node.opener.open(f"{node.url}/v1/events", body, timeout=600) as reply:
                return int(json.load(reply)["accepted"])
        except HTTPError as error:
            if error.code != 503:
                raise
            return None

    with ThreadPoolExecutor(count) as pool:
        return sum(pool.map(lambda _: wait_for(attempt, "room", timeout=300), range(count)))


def _parquet(column: str, values: pa.Array | pa.ChunkedArray, **options: Any) -> bytes:
    sink = pa.BufferOutputStream()
    table = pa.table({"id": np.arange(len(values)), column: values})
    pq.write_table(table, sink, **{"compression": "zstd", "write_statistics": False, **options})
    return bytes(sink.getvalue().to_pybytes())


def _lists(lengths: list[int], items: Callable[[int], pa.Array]) -> pa.Array:
    offsets = np.cumsum([0, *lengths], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, items(sum(lengths)))


def _zeros(count: int) -> pa.Array:
    return pa.array(np.zeros(count, np.int64))


def _repeated(length: int, times: int) -> list[pa.Array]:
    return [pa.array(["x" * length])] * times


def one_long_list(items: int = 100_000_000, **options: Any) -> bytes:
    """Row 501 of 1,000 has them all, so the rows' average gives no warning."""
    return _parquet("items", _lists([1] * 500 + [items] + [1] * 499, _zeros), **options)


def one_list_of_nulls(items: int = 100_000_000) -> bytes:
    return _parquet("items", _lists([1] * 500 + [items] + [1] * 499, pa.nulls))


def uneven_lists() -> bytes:
    """The second of three row groups has 300 lists of over 1 MiB, from row 60,001 on."""
    lengths = [1] * 60_000 + [140_000] * 300 + [1] * 59_700
    return _parquet("items", _lists(lengths, _zeros), row_group_size=50_000)


def shared_prefixes() -> bytes:
    """250 strings of 2 MB from row 1,001 on, each stored as the one before and nothing more."""
    short = pa.array(["a"] * 1_000)
    values = pa.chunked_array([short, *_repeated(2_000_000, 250), *[short] * 200])
    encoding = {"text": "DELTA_BYTE_ARRAY"}
    return _parquet("text", values, use_dictionary=False, column_encoding=encoding)


def repeated_dictionary() -> bytes:
    """20,000 rows that name one string of 900 KB."""
    keys = pa.array(np.zeros(20_000, np.int32))
    values = pa.DictionaryArray.from_arrays(keys, ["x" * 900_000])
    return _parquet("text", values, store_schema=False)


def one_huge_page(compression: str = "zstd") -> bytes:
    """A page of 300 MB."""
    values = pa.chunked_array(_repeated(500_000, 600))
    options = {"use_dictionary": False, "data_page_size": 1 << 30, "compression_level": 1}
    return _parquet("text", values, compression=compression, **options)


def understated_page(compression: str) -> bytes:
    """`one_huge_page`, with a header that declares 8 bytes."""
    file = bytearray(one_huge_page(compression))
    chunk = pq.read_metadata(pa.BufferReader(bytes(file))).row_group(0).column(1)
    # The size follows the page's type, as a varint of five bytes.
    size = chunk.data_page_offset + 3
    file[size : size + 5] = b"\x90\x80\x80\x80\x00"
    return bytes(file)


def fill_with_noise(project: Project, files: int, mib_each: int) -> None:
    """Imports files of random numbers, which do not compress, into the column `items`."""
    rows, items = 16 * mib_each, 8_192
    for number in range(files):
        noise = np.random.default_rng(number).integers(-(2**63), 2**63, rows * items)
        lists = pa.FixedSizeListArray.from_arrays(noise, items)
        table = pa.table({"id": np.arange(rows) + number * rows, "items": lists})
        path = project.folder / "noise.parquet"
        pq.write_table(table, path, compression="none", use_dictionary=False)
        project.run("import", path)
