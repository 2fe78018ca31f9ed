"""The process in which a `headrace` command runs the operators that `--import` names.

`cli/src/operators/host.rs` is the other side, and describes what the two exchange.
"""

from __future__ import annotations

import faulthandler
import importlib
import io
import json
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from headrace._operators import Operator, describe, registered


def main(modules: Sequence[str]) -> None:
    # systemd signals every process of a worker, which needs its hosts while it drains. An
    # operator's own children must still be able to stop.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    control, mailbox = _take_standard_streams()
    faulthandler.enable()
    threading.Thread(target=_end_with_parent, args=[control], daemon=True).start()

    def reply(message: object) -> None:
        control.sendall(json.dumps(message).encode() + b"\n")

    try:
        operators = _import(modules)
    except BaseException as error:
        return reply({"failed": describe(error)})
    declared = [(op.name, op.version, op.returns) for op in operators.values()]
    reply({"ready": declared})
    for line in control.makefile("rb"):
        request = json.loads(line)
        try:
            _answer(operators[request["operator"]], mailbox, request["bytes"])
        except BaseException as error:
            reply({"failed": describe(error)})
        else:
            reply("done")


def _take_standard_streams() -> tuple[socket.socket, io.FileIO]:
    """Afterwards, whatever an operator prints goes to the command's log."""
    control, mailbox = socket.socket(fileno=os.dup(0)), io.FileIO(os.dup(1), "r+")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return control, mailbox


def _end_with_parent(control: socket.socket) -> None:
    """Even if the parent is killed while an operator is stuck."""
    hangup = select.poll()
    hangup.register(control, select.POLLHUP)
    hangup.poll()
    os.killpg(os.getpid(), signal.SIGKILL)


def _import(modules: Sequence[str]) -> dict[str, Operator]:
    sys.path.insert(0, os.getcwd())
    for module in modules:
        if module.endswith(".py"):
            file = Path(module).resolve(strict=True)
            sys.path.insert(0, str(file.parent))
            found = getattr(importlib.import_module(file.stem), "__file__", None)
            if not found or Path(found).resolve() != file:
                raise ImportError(f"another module is named {file.stem!r}; rename {module}")
        else:
            importlib.import_module(module)
    return registered()


def _answer(operator: Operator, mailbox: io.FileIO, size: int) -> None:
    # A copy, because the function may keep its inputs, or return them.
    request = pa.allocate_buffer(size)
    os.preadv(mailbox.fileno(), [request], 0)
    inputs = pa.ipc.open_stream(request).read_next_batch().columns
    result = pa.RecordBatch.from_arrays([operator.apply(inputs)], ["result"])
    mailbox.seek(0)
    with pa.ipc.new_stream(mailbox, result.schema) as writer:
        writer.write_batch(result)
