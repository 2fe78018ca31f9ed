"""Calls from the native half, which must be over before the interpreter shuts down or forks."""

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
_FORK_PATIENCE_SECONDS = 1
_POLL_SECONDS = 0.002

# No lock guards these, since a forked child could inherit it held.
_threads_in_calls: set[int] = set()
_forking_threads: set[int] = set()


def call(operator: Operator, *inputs: pa.Array) -> pa.Array | str:
    """The result, or why there is none."""
    thread = threading.get_ident()
    try:
        _threads_in_calls.add(thread)
        while _forking_threads:
            _threads_in_calls.discard(thread)
            time.sleep(_POLL_SECONDS)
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
        time.sleep(_POLL_SECONDS)


def _pause_calls() -> None:
    """A child hangs on any lock that another thread held at the fork, as in pyarrow's allocator."""
    thread, deadline = threading.get_ident(), time.monotonic() + _FORK_PATIENCE_SECONDS
    # Operators that fork would each wait for the others.
    if thread not in _threads_in_calls:
        _forking_threads.add(thread)
        while _threads_in_calls and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)


def _resume_calls() -> None:
    _forking_threads.discard(threading.get_ident())


def _forget_calls() -> None:
    _forking_threads.clear()
    _threads_in_calls.clear()
    _native.forget_operator_calls()


os.register_at_fork(
    before=_pause_calls, after_in_parent=_resume_calls, after_in_child=_forget_calls
)
