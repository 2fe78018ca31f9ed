"""Calls from the native half, which must be over before the interpreter shuts down."""

from __future__ import annotations

import atexit
import ctypes
import os
import threading
import time

import pyarrow as pa

from headrace import _native
from headrace._operators.function import Operator, describe

_EXIT_PATIENCE_SECONDS = 5

_threads_in_calls: set[int] = set()


def call(operator: Operator, *inputs: pa.Array) -> pa.Array | str:
    """The result, or why there is none."""
    thread = threading.get_ident()
    try:
        _threads_in_calls.add(thread)
        return operator.apply(inputs)
    except Exception as error:
        return describe(error)
    finally:
        _threads_in_calls.discard(thread)


@atexit.register
def _end_calls() -> None:
    """A Loader works ahead, so its threads may be in an operator when the program ends."""
    deadline = time.monotonic() + _EXIT_PATIENCE_SECONDS
    while not _native.stop_operator_calls() and time.monotonic() < deadline:
        for thread in list(_threads_in_calls):
            ident, exception = ctypes.c_ulong(thread), ctypes.py_object(SystemExit)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, exception)
        time.sleep(0.01)


def _forget_calls() -> None:
    _threads_in_calls.clear()
    _native.forget_operator_calls()


os.register_at_fork(after_in_child=_forget_calls)
