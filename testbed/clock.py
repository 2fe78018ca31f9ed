"""A wrong wall clock for chosen processes, through libfaketime. Their monotonic clock stays true."""

from pathlib import Path


def _library() -> Path:
    found = sorted(Path("/usr/lib").glob("**/faketime/libfaketimeMT.so.1"))
    if not found:
        raise FileNotFoundError("libfaketime is missing; run scripts/system-packages test")
    return found[0]


class Clock:
    """Processes started with `environment()` follow `set` at once, while they run."""

    def __init__(self, file: Path, seconds_fast: float = 0) -> None:
        self._file = file
        self.set(seconds_fast)

    def set(self, seconds_fast: float) -> None:
        """A negative number makes the clock slow."""
        draft = self._file.with_suffix(".draft")
        draft.write_text(f"{seconds_fast:+f}\n")
        draft.replace(self._file)

    def environment(self) -> dict[str, str]:
        return {
            "LD_PRELOAD": str(_library()),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }
