"""Child processes that can be paused, killed and started again, and waiting on conditions.

A process is only ever signalled through the id that starting it returned.
"""

import fcntl
import functools
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from testbed.checkout import CACHE

T = TypeVar("T")

_ports_given: set[int] = set()


@functools.cache
def _port_claims() -> int:
    """A file whose byte N is locked by the process that was given port N, until that ends."""
    CACHE.mkdir(parents=True, exist_ok=True)
    return os.open(CACHE / "ports.lock", os.O_WRONLY | os.O_CREAT, 0o644)


def free_port() -> int:
    """A free loopback port below the ephemeral range.

    Neither an outgoing connection nor a test in another process can take it while its server is
    starting, or down between restarts.
    """
    claims = _port_claims()
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        if port in _ports_given:
            continue
        try:
            fcntl.lockf(claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
        except (BlockingIOError, PermissionError):
            continue
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        _ports_given.add(port)
        return port


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    """Returns the first true value of `condition`, or raises a TimeoutError that names `what`."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def unwind_on_sigterm() -> None:
    """Makes SIGTERM and SIGHUP leave `with` blocks, so that children are stopped too."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))


class Process:
    """A command whose output goes to a log file, which restarts append to."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log: Path,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.log = log
        self._command = [str(word) for word in command]
        self._cwd = cwd
        self._env = {**os.environ, **(env or {})}
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    def spawn(self) -> None:
        """Starts the command without waiting for it to be ready."""
        if self.running():
            raise RuntimeError(f"{self.name} is already running")
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                self._command,
                cwd=self._cwd,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def ready(self) -> bool:
        """Whether the running command can be used. Servers override this."""
        return True

    def wait_until_ready(self, timeout: float = 120) -> None:
        def ready_or_dead() -> bool:
            self.check_running()
            return self.ready()

        try:
            wait_for(ready_or_dead, f"{self.name} to be ready", timeout)
        except TimeoutError as error:
            raise TimeoutError(f"{error}; its log ends:\n{self.log_tail()}") from None

    def start(self) -> None:
        """Starts the command, for the first time or again, and waits until it is ready."""
        self.spawn()
        self.wait_until_ready()

    @property
    def pid(self) -> int:
        return self._started().pid

    @property
    def exit_code(self) -> int | None:
        return self._started().poll()

    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def check_running(self) -> None:
        if not self.running():
            raise RuntimeError(
                f"{self.name} exited with code {self.exit_code}; its log ends:\n{self.log_tail()}"
            )

    def wait(self, timeout: float = 60) -> int:
        """Waits for the command to end by itself, and returns its exit code."""
        return self._started().wait(timeout)

    def pause(self) -> None:
        self._started().send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._started().send_signal(signal.SIGCONT)

    def kill(self) -> None:
        """kill -9. Does nothing if the command is not running."""
        if self._child is not None:
            self._child.kill()
            self._child.wait()

    def terminate(self) -> None:
        """Sends SIGTERM, without waiting."""
        self._started().terminate()
        self.resume()

    def stop(self, timeout: float = 30) -> int:
        """Sends SIGTERM and returns the exit code. A command that will not end is an error."""
        self.terminate()
        try:
            return self.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise TimeoutError(f"{self.name} ignored SIGTERM for {timeout:g} s") from None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def output_since_start(self) -> str:
        """What the command has written since it was last started."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def log_tail(self, lines: int = 30) -> str:
        return "\n".join(self.output().splitlines()[-lines:])

    def _started(self) -> "subprocess.Popen[bytes]":
        if self._child is None:
            raise RuntimeError(f"{self.name} was never started")
        return self._child
