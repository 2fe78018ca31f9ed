"""A backfill's speed beside DuckDB and under a hot key, and its memory as the keys grow."""

import time
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

import headrace
from testbed.bench.impressions import DERIVE, HOUR, USERS, draw, imported, replaced
from testbed.bench.launch import cpu_seconds_of, on_cores, run_module
from testbed.bench.peers.deriving_with_duckdb import OUTPUT
from testbed.bench.report import markdown_table
from testbed.checkout import BINARY
from testbed.derive_oracle import column_names, sections
from testbed.oversized import run_measured
from testbed.project import Project

ROWS = 2_000_000
START = 1_767_225_600 * 10**6
END = START + 24 * HOUR
# Each pass of each contender takes many seconds.
MOST_PASSES = 2
KEYS = (1_000_000, 10_000_000)
BUDGET_MIB = 512


@dataclass(frozen=True, order=True)
class Cost:
    cpu_seconds: float
    bytes_written: int


def fingerprints(rows: ds.Dataset) -> dict[str, Any]:
    """For each derived column, a sum over the rows, in any order, of a hash of id and value."""
    names = [name for _, section in sections({"derive": DERIVE}) for name in column_names(section)]
    sums = ", ".join(f'sum(hash(id, "{name}"))' for name in names)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        (found,) = database.from_arrow(rows).aggregate(sums).fetchall()
    return dict(zip(names, found, strict=True))


def with_headrace(project: Project) -> Cost:
    with on_cores(1):
        seconds = cpu_seconds_of([BINARY, "derive", "--once"], project.folder)
    files = headrace.dataset(project.config).files
    return Cost(seconds, sum((project.folder / file).stat().st_size for file in files))


def with_duckdb(project: Project, in_order: bool) -> Cost:
    with on_cores(1):
        seconds = run_module("peers.deriving_with_duckdb", project.folder, in_order)
    return Cost(seconds, (project.folder / OUTPUT).stat().st_size)


def check_agreement(project: Project) -> None:
    ours = fingerprints(headrace.dataset(project.config))
    theirs = fingerprints(ds.dataset(project.folder / OUTPUT))
    if different := [name for name in ours if ours[name] != theirs[name]]:
        raise SystemExit(f"Headrace and DuckDB disagree on {', '.join(different)}.")


def with_a_hot_key(rows: pa.Table) -> pa.Table:
    """One user has half of the rows, and one item has another half, drawn apart."""
    dice = np.random.default_rng(1)
    for name in ("user_id", "item_id"):
        rows = replaced(rows, name, np.where(dice.random(len(rows)) < 0.5, 1, rows[name]))
    return rows


def backfill(passes: int, scale: float) -> str:
    rows = draw(int(ROWS * scale), START, END, int(USERS * scale))
    ours, in_order, by_user, hot = [], [], [], []
    for turn in range(min(passes, MOST_PASSES)):
        with imported(rows, DERIVE) as project:
            ours.append(with_headrace(project))
            by_user.append(with_duckdb(project, in_order=False))
            in_order.append(with_duckdb(project, in_order=True))
            if turn == 0:
                check_agreement(project)
        with imported(with_a_hot_key(rows), DERIVE) as project:
            hot.append(with_headrace(project))
    costs = {
        "`headrace derive --once`, encrypted": min(ours),
        "DuckDB, plain, in the table's order": min(in_order),
        "DuckDB, plain, sorted by user": min(by_user),
        "Headrace, one user and one item with half of all rows": min(hot),
    }
    return markdown_table(
        ["Backfill", "Rows per CPU-second", "CPU time over Headrace's", "Bytes a row"],
        [
            [
                name,
                f"{len(rows) / cost.cpu_seconds:,.0f}",
                f"{cost.cpu_seconds / min(ours).cpu_seconds:.2f}×",
                f"{cost.bytes_written / len(rows):.0f}",
            ]
            for name, cost in costs.items()
        ],
    )


def memory_with(keys: int) -> list[str]:
    """Every user comes once, and then a tenth of them come back."""
    dice = np.random.default_rng(2)
    users = np.concatenate([dice.permutation(keys), dice.permutation(keys)[: keys // 10]])
    rows = replaced(draw(len(users), START, END), "user_id", users)
    with imported(rows, {**DERIVE, "memory": f"{BUDGET_MIB}MiB"}) as project:
        start = time.perf_counter()
        with on_cores(2):
            measured = run_measured(project, "derive", "--once")
        seconds = time.perf_counter() - start
        if measured.exit_code != 0:
            raise SystemExit(f"The backfill failed:\n{measured.stderr}")
        state = [file for file in (project.folder / "derive-state").rglob("*") if file.is_file()]
        state_mib = sum(file.stat().st_size for file in state) >> 20
        histories = headrace.dataset(project.config).to_batches(columns=["seen.item_id"])
        if (found := sum(len(batch[0].flatten()) for batch in histories)) != keys // 10:
            raise SystemExit(f"{found:,} of {keys // 10:,} returning users had their history.")
    figures = [keys, BUDGET_MIB, measured.peak_mib, state_mib, round(len(rows) / seconds)]
    return [f"{figure:,}" for figure in figures]


def memory(scale: float) -> str:
    header = ["Users", "Budget, MiB", "Peak resident MiB", "State on disk, MiB", "Rows a second"]
    return markdown_table(header, [memory_with(int(keys * scale)) for keys in KEYS])
