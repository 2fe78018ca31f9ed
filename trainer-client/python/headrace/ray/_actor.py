"""The actor that runs one `headrace worker`, which lives no longer than it does."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import IO

import ray

from headrace._binary import find_binary
from headrace.errors import HeadraceError
from headrace.ray._shipping import Shipment

_READY = re.compile(r'listening on ([^\s"]+)')
_LINES_KEPT = 10
# Longer than a worker's own limit on draining.
_DRAIN_SECONDS = 60

# An actor that is killed runs no clean-up, so the kernel is asked to do it. This runs in the child,
# as preexec_fn is unsafe among Ray's threads.
_DIE_WITH_PARENT = """
import ctypes, os, signal, sys
PR_SET_PDEATHSIG = 1
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""


class HeadraceWorker:
    def start(
        self,
        binary: str | None,
        config: str,
        master: str,
        env: Mapping[str, str],
        operators: Shipment,
    ) -> str:
        """Returns the worker's address, once it listens."""
        host = ray.util.get_node_ip_address()
        listen = f"[{host}]:0" if ":" in host else f"{host}:0"
        command = [_find(binary), "worker", "--config", config, "--master", master]
        if operators.pickles:
            flags, more = operators.hand_over()
            command, env = [*command, *flags], {**more, **env}
        if sys.platform == "linux":
            command = [sys.executable, "-IS", "-c", _DIE_WITH_PARENT, str(os.getpid()), *command]
        self._child = subprocess.Popen(
            [*command, "--listen", listen],
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
        self._last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._relay = threading.Thread(target=self._log, args=[self._child.stderr], daemon=True)
        self._relay.start()
        for line in self._child.stdout or ():
            if ready := _READY.search(line):
                return ready[1]
        raise self._failure()

    def watch(self, seconds: float) -> None:
        """Returns after `seconds`, or raises if the worker ends first."""
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(seconds)
            raise self._failure()

    def drain(self) -> None:
        """Lets the worker finish what it has in hand and take its leave of the master."""
        self._child.terminate()
        if self._child.wait(_DRAIN_SECONDS) != 0:
            raise self._failure()

    def _log(self, lines: IO[str]) -> None:
        for line in lines:
            self._last_lines.append(line)
            sys.stderr.write(line)

    def _failure(self) -> HeadraceError:
        code = self._child.wait()
        self._relay.join()
        return HeadraceError(f"`headrace worker` exited with {code}: {''.join(self._last_lines)}")


def _find(binary: str | None) -> str:
    found = find_binary(binary or "headrace")
    if found is None:
        raise HeadraceError(
            f"this Ray node has no program {binary or 'headrace'!r}; install the binary on every "
            "node, beside Python or on PATH, or give its path as `binary`"
        )
    return found
