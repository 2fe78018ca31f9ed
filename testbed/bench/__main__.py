"""Runs the benchmark's parts and prints their tables."""

import argparse
from collections.abc import Callable

from testbed.bench import (
    accelerator,
    blowups,
    caching,
    checkpoints,
    deduping,
    deriving,
    deriving_live,
    handover,
    history,
    hot_keys,
    importing,
    ingesting,
    joining,
    lakes,
    latency,
    live_table,
    master_load,
    memory,
    own_operators,
    reordering,
    report,
    shared_lists,
    slow_store,
    sorting,
    threads,
)
from testbed.bench.reading import TITLES, Reading
from testbed.bench.workloads import WORKLOADS
from testbed.process import unwind_on_sigterm

READING_PARTS = [
    "in-process",
    "remote",
    "handover",
    "live",
    "shared-lists",
    "threads",
    "own-operators",
    "accelerator",
]
WRITING_PARTS = ["import", "lakes", "dedupe", "sorting", "ingest", "latency"]
SCALE_PARTS = ["history", "master-load", "slow-store", "reordering", "caching", "hot-keys"]
DERIVE_PARTS = ["derive", "derive-live"]
DEFAULT_PARTS = [*READING_PARTS, *WRITING_PARTS, *DERIVE_PARTS, "checkpoints", *SCALE_PARTS]
# Each of these takes minutes, so they run only when named.
MEMORY_PARTS = ["memory", "join", "blowups", "derive-memory"]
PARTS = DEFAULT_PARTS + MEMORY_PARTS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m testbed.bench", description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        help=f"by default {', '.join(DEFAULT_PARTS)}; also {', '.join(MEMORY_PARTS)}",
    )
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contenders", nargs="+", choices=TITLES, default=list(TITLES))
    parser.add_argument(
        "--rows-a-commit", type=int, nargs="+", default=[200, 50], help="of the live tables"
    )
    parser.add_argument("--passes", type=int, default=3, help="timed passes; the best counts")
    parser.add_argument(
        "--scale", type=float, default=1, help="shrinks the largest parts, for a quick trial"
    )
    parser.add_argument("--update-docs", action="store_true", help="rewrite the tables in docs/")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part is named {', '.join(unknown)}: choose from {', '.join(PARTS)}")
    if arguments.passes < 1:
        parser.error("--passes must be at least 1")
    if not 0.001 <= arguments.scale <= 1:
        parser.error("--scale must be from 0.001 to 1")
    if arguments.scale != 1 and arguments.update_docs:
        parser.error("the docs describe the full sizes: leave out --scale or --update-docs")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    unwind_on_sigterm()
    reading = Reading(arguments.contenders, arguments.passes)
    workloads = [WORKLOADS[name] for name in arguments.workloads]
    measures: dict[str, Callable[[], str]] = {
        "machine": report.machine,
        "in-process": lambda: reading.in_process(workloads),
        "remote": reading.remote,
        "handover": lambda: handover.measure(reading),
        "live": lambda: live_table.measure(reading, arguments.rows_a_commit),
        "shared-lists": lambda: shared_lists.measure(reading),
        "threads": lambda: threads.measure(arguments.passes),
        "own-operators": lambda: own_operators.measure(arguments.passes, arguments.scale),
        "accelerator": accelerator.measure,
        "import": lambda: importing.measure(arguments.passes),
        "dedupe": lambda: deduping.measure(arguments.scale),
        "sorting": lambda: sorting.measure(arguments.scale),
        "lakes": lambda: lakes.measure(arguments.passes, arguments.scale),
        "ingest": ingesting.measure,
        "latency": latency.measure,
        "derive": lambda: deriving.backfill(arguments.passes, arguments.scale),
        "derive-live": lambda: deriving_live.measure(arguments.scale),
        "derive-memory": lambda: deriving.memory(arguments.scale),
        "checkpoints": checkpoints.measure,
        "history": history.measure,
        "master-load": master_load.measure,
        "slow-store": slow_store.measure,
        "reordering": reordering.measure,
        "caching": caching.measure,
        "hot-keys": hot_keys.measure,
        "memory": memory.measure,
        "blowups": blowups.measure,
        "join": joining.measure,
    }
    for part in ["machine", *(arguments.parts or DEFAULT_PARTS)]:
        text = measures[part]()
        print(f"\n## {part}\n\n{text}\n", flush=True)
        if arguments.update_docs:
            report.update_page(part, text)
    if arguments.update_docs and reading.rates:
        report.draw_chart(reading.rates)


if __name__ == "__main__":
    main()
