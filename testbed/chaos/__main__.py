"""Runs real processes and a real Kafka broker under load and random faults, and audits every row."""

import argparse
import random
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from testbed.chaos.run import run
from testbed.process import unwind_on_sigterm


def show(title: str, counts: Mapping[str, int]) -> None:
    print(f"\n{title}")
    for name, count in counts.items():
        print(f"{count:>11,}  {name}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m testbed.chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, help="picks faults and sizes; timing still varies")
    parser.add_argument("--join", action="store_true", help="send late labels through [join]")
    parser.add_argument(
        "--sabotage",
        choices=["dedupe", "fencing"],
        help="switch this off in the sabotage build; then only a failed audit is a success",
    )
    arguments = parser.parse_args()
    seed = random.randrange(10**6) if arguments.seed is None else arguments.seed

    unwind_on_sigterm()
    folder = Path(tempfile.mkdtemp(prefix="headrace-chaos-"))
    print(f"{arguments.faults} faults, seed {seed}. Logs stay in {folder} on failure.", flush=True)
    report = run(folder, seed, arguments.faults, arguments.join, arguments.sabotage)
    show(f"{report.faults.total()} faults", dict(sorted(report.faults.items())))
    show("Activity", report.activity)
    show("Audit", report.findings)

    if arguments.sabotage:
        passed = report.findings["in the table twice"] > 0
        verdict = "found rows twice, as it must" if passed else "FAILED to find a row twice"
        print(f"\nWithout {arguments.sabotage}, the audit {verdict}.")
    else:
        passed = not any(report.findings.values())
        print("\nThe audit passed." if passed else "\nThe audit FAILED.")
    if passed:
        shutil.rmtree(folder)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
