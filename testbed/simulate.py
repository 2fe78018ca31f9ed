"""Runs many seeds of the simulations, on every core. `make simulate SEEDS=100000` builds and runs it.

A failure prints its seed and the command that replays it, and the other seeds go on.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from testbed.checkout import ROOT

# The seeds are run in so many batches a simulation, which keeps the cores busy to the end.
BATCHES = 20
SECONDS_A_BATCH = 60
SECONDS_A_SEED = 10
MOST_FAILURES_A_BATCH = 3


@dataclass(frozen=True)
class Simulation:
    name: str
    # Cargo's name for the test program, and the test in it.
    target: str
    test: str
    # Of the seeds. The cheap ones get more, so that each takes a like part of the time.
    share: float


SIMULATIONS = [
    Simulation(
        "compactor",
        "headrace_ingest",
        "compactor::simulation::every_row_lands_once_and_in_order",
        0.25,
    ),
    Simulation(
        "join",
        "headrace_ingest",
        "compactor::simulation::every_event_gets_each_of_its_outcomes_once",
        0.025,
    ),
    Simulation("upkeep", "table", "upkeep_simulation::no_row_is_lost_moved_or_brought_back", 0.025),
    Simulation("derive", "simulation", "every_fill_holds_what_its_rows_could_see", 0.005),
    Simulation(
        "scheduler",
        "headrace_master",
        "scheduler::simulation::every_reader_gets_its_whole_stream_once_the_faults_stop",
        0.695,
    ),
]


@dataclass
class Result:
    simulation: Simulation
    passed: int = 0
    seconds: float = 0
    # What each seed that failed printed.
    failures: dict[int, str] = field(default_factory=dict)


def build_test_programs() -> dict[str, str]:
    command = ["cargo", "test", "--release", "--workspace", "--locked", "--no-run"]
    command.append("--message-format=json-render-diagnostics")
    built = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True)
    return {
        message["target"]["name"]: message["executable"]
        for message in map(json.loads, built.stdout.splitlines())
        if message.get("executable") and message["profile"]["test"]
    }


def divide(seeds: int, simulations: list[Simulation]) -> dict[Simulation, int]:
    total = sum(simulation.share for simulation in simulations)
    counts = {simulation: int(seeds * simulation.share / total) for simulation in simulations}
    counts[simulations[-1]] += seeds - sum(counts.values())
    return counts


def batches(counts: Mapping[Simulation, int], first: int) -> Iterator[tuple[Simulation, range]]:
    for batch in range(BATCHES):
        for simulation, count in counts.items():
            start, stop = (first + count * n // BATCHES for n in (batch, batch + 1))
            if start < stop:
                yield simulation, range(start, stop)


def run_batch(program: str, simulation: Simulation, seeds: range) -> Result:
    result, began = Result(simulation), time.monotonic()
    while seeds and len(result.failures) < MOST_FAILURES_A_BATCH:
        limit = SECONDS_A_BATCH + SECONDS_A_SEED * len(seeds)
        ran = subprocess.run(
            [
                "timeout",
                "--verbose",
                str(limit),
                program,
                "--exact",
                simulation.test,
                "--nocapture",
            ],
            env={**os.environ, "HEADRACE_SEEDS": f"{seeds.start}..{seeds.stop}"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        # With one core, the first is on the line that names the test.
        begun = list(re.finditer(r"(?:^|\.\.\. )seed (\d+)$", ran.stdout, re.M))
        if not begun or (ran.returncode == 0 and len(begun) != len(seeds)):
            raise RuntimeError(f"{simulation.test} did not run its seeds:\n{ran.stdout}")
        last = int(begun[-1][1])
        if ran.returncode != 0:
            result.failures[last] = ran.stdout[begun[-1].end() :].strip()
        result.passed += len(begun) - (ran.returncode != 0)
        seeds = range(last + 1, seeds.stop)
    result.seconds = time.monotonic() - began
    return result


def show(results: Iterable[Result], seeds: int) -> bool:
    """Prints failures and progress as they come, then a table. Returns whether every seed passed."""
    passed: Counter[str] = Counter()
    failed: Counter[str] = Counter()
    seconds: dict[str, float] = {}
    began = shown = time.monotonic()
    for result in results:
        name = result.simulation.name
        passed[name] += result.passed
        failed[name] += len(result.failures)
        seconds[name] = seconds.get(name, 0) + result.seconds
        for seed, output in result.failures.items():
            replay = f'make simulate SEEDS=1 ARGS="--only {name} --first {seed}"'
            print(f"\n{name} FAILED with seed {seed}. Replay it: {replay}\n{output}\n", flush=True)
        if time.monotonic() - shown > 15:
            shown = time.monotonic()
            print(f"{shown - began:5.0f} s: {passed.total():,} of {seeds:,} seeds", flush=True)
    print(f"\n{'simulation':<12}{'passed':>9}{'failed':>9}{'ms a seed':>11}")
    for name, took in seconds.items():
        each = 1000 * took / (passed[name] + failed[name])
        print(f"{name:<12}{passed[name]:>9,}{failed[name]:>9,}{each:>11.1f}")
    print(f"\n{passed.total():,} of {seeds:,} seeds passed in {time.monotonic() - began:.0f} s.")
    return passed.total() == seeds


def simulate(programs: Mapping[str, str], counts: Mapping[Simulation, int], first: int) -> bool:
    def run(batch: tuple[Simulation, range]) -> Result:
        return run_batch(programs[batch[0].target], *batch)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as cores:
        return show(cores.map(run, batches(counts, first)), sum(counts.values()))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m testbed.simulate", description=__doc__)
    parser.add_argument("seeds", type=int, help="how many to run, in all")
    parser.add_argument("--first", type=int, default=0, help="each simulation's first seed")
    parser.add_argument("--only", nargs="+", choices=[s.name for s in SIMULATIONS])
    arguments = parser.parse_args()
    if arguments.seeds < 1 or arguments.first < 0:
        parser.error("give at least one seed, and no negative --first")
    chosen = [s for s in SIMULATIONS if not arguments.only or s.name in arguments.only]
    counts = divide(arguments.seeds, chosen)
    return 0 if simulate(build_test_programs(), counts, arguments.first) else 1


if __name__ == "__main__":
    sys.exit(main())
