"""A wrong wall clock for chosen processes. Their monotonic clock stays true."""

import ctypes
import hashlib
import mmap
import subprocess
from pathlib import Path

from testbed.checkout import cached

SOURCE = Path(__file__).with_suffix(".c")


def _library() -> Path:
    def build(folder: Path) -> None:
        command = ["cc", "-O2", "-shared", "-fPIC", "-o", folder / "clock.so", SOURCE, "-ldl"]
        subprocess.run([str(word) for word in command], check=True)

    return (
        cached(f"clock-{hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]}", build) / "clock.so"
    )


class Clock:
    """Processes started with `environment()` follow `set` at once, while they run."""

    def __init__(self, file: Path, seconds_fast: float = 0) -> None:
        self._file = file
        file.write_bytes(bytes(8))
        with file.open("r+b") as opened:
            # One aligned store, so that no process reads half of a change.
            self._shift = ctypes.c_int64.from_buffer(mmap.mmap(opened.fileno(), 8))
        self.set(seconds_fast)

    def set(self, seconds_fast: float) -> None:
        """A negative number makes the clock slow."""
        self._shift.value = round(seconds_fast * 1e9)

    def environment(self) -> dict[str, str]:
        return {"LD_PRELOAD": str(_library()), "TESTBED_CLOCK": str(self._file)}
