"""Runs real processes and three Kafka brokers under load and random faults, and audits every row."""

import argparse
import dataclasses
import json
import random
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from testbed.chaos import damage
from testbed.chaos.cluster import Setup
from testbed.chaos.dealer import choose_kinds
from testbed.chaos.disk import restart_with_own_mounts, unmount_all
from testbed.chaos.run import run
from testbed.checkout import BINARY
from testbed.kafka import fetch_jars
from testbed.process import unwind_on_sigterm

SABOTAGE_BINARY = BINARY.with_name("headrace-sabotage")
# These make the repeats and the races that dedupe and fencing are there for.
SABOTAGE_KINDS = "^(kill -9|SIGSTOP) (ingest|compactor)|^(cut|lose replies,) (producers|roles)"


def show(title: str, counts: Mapping[str, int]) -> None:
    print(f"\n{title}")
    for name, count in counts.items():
        print(f"{count:>11,}  {name}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m testbed.chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, help="picks faults and sizes; timing still varies")
    parser.add_argument("--join", action="store_true", help="send late labels through [join]")
    parser.add_argument(
        "--kinds", metavar="REGEX", help="deal only the kinds that match, as in 'bit flip|leader'"
    )
    parser.add_argument("--list", action="store_true", help="name those kinds, and exit")
    parser.add_argument(
        "--sabotage",
        choices=["dedupe", "fencing"],
        help="switch this off in the sabotage build; then only a failed audit is a success",
    )
    parser.add_argument("--binary", type=Path, help="run this build of headrace in the roles")
    parser.add_argument("--report", type=Path, metavar="FILE", help="write the counts as JSON too")
    arguments = parser.parse_args()
    if arguments.kinds is None:
        arguments.kinds = SABOTAGE_KINDS if arguments.sabotage else ""
    try:
        arguments.kinds = choose_kinds(arguments.kinds, arguments.join)
    except re.error as error:
        parser.error(f"--kinds is not a regular expression: {error}")
    if not arguments.kinds:
        parser.error("--kinds matches no kind of fault; --list names them, and --join adds some")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    kinds = arguments.kinds
    if arguments.list:
        print("\n".join(kinds))
        return 0
    # First, since Maven would take a user in the namespace for root, and look in root's home.
    fetch_jars()
    restart_with_own_mounts()
    unwind_on_sigterm()

    seed = random.randrange(10**6) if arguments.seed is None else arguments.seed
    setup = Setup(
        binary=(arguments.binary or (SABOTAGE_BINARY if arguments.sabotage else BINARY)).resolve(),
        join=arguments.join,
        sabotage=arguments.sabotage,
        spools_lose_power=damage.SPOOL_POWER_CUT in kinds or damage.FULL_POWER_CUT in kinds,
        all_lose_power=damage.FULL_POWER_CUT in kinds,
    )
    folder = Path(tempfile.mkdtemp(prefix="headrace-chaos-")).resolve()
    print(f"{arguments.faults} faults, seed {seed}. Logs stay in {folder} on failure.", flush=True)
    report = run(folder, setup, seed, arguments.faults, kinds)
    show(f"{sum(report.faults.values())} faults", report.faults)
    show("Activity", report.activity)
    show("Audit", report.findings)
    if arguments.report:
        arguments.report.write_text(json.dumps(dataclasses.asdict(report)))

    if arguments.sabotage:
        passed = report.findings["in the table twice"] > 0
        verdict = "found rows twice, as it must" if passed else "FAILED to find a row twice"
        print(f"\nWithout {arguments.sabotage}, the audit {verdict}.")
    else:
        passed = not any(report.findings.values())
        print("\nThe audit passed." if passed else "\nThe audit FAILED.")
    if passed:
        unmount_all(folder / "disks")
        shutil.rmtree(folder)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
