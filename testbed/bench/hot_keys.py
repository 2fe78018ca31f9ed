"""What one join key that every row shares costs, beside a key for each row.

N events and N outcomes go to an embedded node, with an outcome column for each `combine`. In many
requests they span several windows, so each event's window differs. For a rebuild they are sent
under a window of an hour, and the node is killed and started again with the short one.
"""

import json
import tempfile
from pathlib import Path

import psutil

from testbed.bench.joining import wait_for_count
from testbed.bench.report import markdown_table
from testbed.oversized import peak_mib
from testbed.project import Project, Role

SIZES = (20_000, 200_000)
CASES = {
    "4 requests": (2, False),
    "4,000 requests": (2_000, False),
    "4,000 requests, rebuilt": (2_000, True),
}
"""How many requests the events take, as do the outcomes, and whether the node is restarted."""
OUTCOMES = {
    "first": {"type": "int64"},
    "most": {"type": "float64", "combine": "max"},
    "count": {"type": "int64", "combine": "sum"},
    "spent": {"type": "float64", "combine": "sum"},
}


def config(window: str) -> dict[str, object]:
    return {
        "table": {"name": "clicks"},
        "columns": {"key": "string"},
        "join": {"key": "key", "window": window, "outcomes": OUTCOMES},
        "upkeep": {"enabled": False},
    }


def send(node: Role, rows: int, requests: int, is_hot: bool) -> None:
    size = rows // requests
    for start in range(0, rows, size):
        keys = {row: "" if is_hot else str(row) for row in range(start, start + size)}
        # Values that keep falling are the worst case for a maximum.
        outcomes = [
            {"key": key, "first": row, "most": -row, "count": 1, "spent": row / 10}
            for row, key in keys.items()
        ]
        node.post("/v1/outcomes", json.dumps(outcomes))
        node.post("/v1/events", json.dumps([{"key": key} for key in keys.values()]))


def cost(rows: int, requests: int, is_rebuilt: bool, is_hot: bool) -> tuple[float, int]:
    """The node's CPU seconds and peak MiB, until it has let go of every outcome."""
    with (
        tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder,
        Project(Path(folder), config("1h" if is_rebuilt else "2s")) as project,
    ):
        project.run("init")
        node = project.start("ingest")
        send(node, rows, requests, is_hot)
        if is_rebuilt:
            node.kill()
            project.write("headrace.toml", config("2s"))
            node.start()
        wait_for_count(node, "compactor_rows_committed_total", rows)
        if (matched := node.metric("headrace_join_events_matched_total")) != rows:
            raise SystemExit(f"{matched:,.0f} of {rows:,} events got an outcome")
        wait_for_count(node, "join_outcomes_matched_total", rows)
        return sum(psutil.Process(node.pid).cpu_times()[:2]), peak_mib(node.pid)


def measure(sizes: tuple[int, ...] = SIZES) -> str:
    table = []
    for rows in sizes:
        for title, (requests, is_rebuilt) in CASES.items():
            cpu, memory = cost(rows, requests, is_rebuilt, is_hot=False)
            hot_cpu, hot_memory = cost(rows, requests, is_rebuilt, is_hot=True)
            table.append(
                [
                    f"{rows:,} in {title}",
                    *(f"{figure:.2f}" for figure in (cpu, hot_cpu, hot_cpu / cpu)),
                    *(str(memory), str(hot_memory), f"{hot_memory / memory:.2f}"),
                ]
            )
    header = ["Events, and outcomes", "CPU s, distinct", "One key", "Ratio"]
    return markdown_table([*header, "Peak MiB, distinct", "One key", "Ratio"], table)
