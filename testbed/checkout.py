"""Where things lie, in this checkout and in the cache that checkouts share."""

import fcntl
import os
import shutil
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("HEADRACE_CACHE") or Path.home() / ".cache" / "headrace")
BINARY = ROOT / ".venv" / "bin" / "headrace"
EXAMPLES = ROOT / "examples"


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """Returns the cache's folder `name`, calling `fill` on it if it is not complete yet.

    Concurrent callers wait for the first. A `fill` that was interrupted starts afresh.
    """
    folder = CACHE / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    complete = folder / ".complete"
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            complete.touch()
    return folder
