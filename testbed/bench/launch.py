"""Runs a measured program on a chosen number of cores."""

import json
import os
import resource
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from testbed.checkout import ROOT


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Confines the processes started in the block, which size their thread pools to match."""
    allowed = os.sched_getaffinity(0)
    if len(allowed) < count:
        raise SystemExit(f"This part needs {count} cores, and only {len(allowed)} can be used.")
    os.sched_setaffinity(0, sorted(allowed)[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _run(command: Sequence[object], cwd: Path) -> str:
    words = list(map(str, command))
    result = subprocess.run(words, cwd=cwd, capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(f"{' '.join(words)} failed:\n{result.stderr}")
    return result.stdout


def run_module(module: str, *arguments: object) -> Any:
    """Runs one of the benchmark's modules in a fresh interpreter; returns the JSON it ends with."""
    output = _run([sys.executable, "-m", f"testbed.bench.{module}", *arguments], ROOT)
    return json.loads(output.splitlines()[-1])


def children_cpu_seconds() -> float:
    """User and system time of all the commands that have ended so far."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_seconds_of(command: Sequence[object], cwd: Path = ROOT) -> float:
    """User and system time of a whole command, start-up included."""
    before = children_cpu_seconds()
    _run(command, cwd)
    return children_cpu_seconds() - before
