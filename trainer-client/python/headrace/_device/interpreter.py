"""Runs a kernel on the CPU, in Triton's interpreter.

Triton's own switch, `TRITON_INTERPRET`, must be set before Triton is imported, and then holds for
every kernel in the process. Here Triton is changed only for the length of one launch. Meanwhile no
other thread may compile a kernel, since the interpreter replaces what is in `triton.language`.
"""

from __future__ import annotations

import threading
from functools import cache
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction, _patch_lang
from triton.runtime.jit import JITFunction

_ONE_AT_A_TIME = threading.Lock()


def interpret(kernel: Any, grid: tuple[int, ...], *arguments: Any) -> None:
    # Arithmetic that overflows or gives NaN is meant to, and NumPy would warn of it.
    with _ONE_AT_A_TIME, np.errstate(all="ignore"):
        # Triton's library functions, such as `sum`, reach the language under another name.
        changes = _patch_lang(tl.sum.fn)
        try:
            changes.set_attr(JITFunction, "__call__", _call)
            _interpreted(kernel.fn)[grid](*arguments)
        finally:
            changes.restore()


def _call(function: Any, *arguments: Any, **named: Any) -> Any:
    return _interpreted(function.fn).rewrite()(*arguments, **named)


@cache
def _interpreted(source: Any) -> Any:
    return InterpretedFunction(source)
