"""A user's function as an operator: calling it, and checking what it returns."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

_VALUE_TYPES = {
    "bool": pa.bool_(),
    "int32": pa.int32(),
    "int64": pa.int64(),
    "uint64": pa.uint64(),
    "float32": pa.float32(),
    "float64": pa.float64(),
    "string": pa.string(),
    "timestamp": pa.timestamp("us", "UTC"),
}
_TYPES = _VALUE_TYPES | {f"list<{name}>": pa.list_(item) for name, item in _VALUE_TYPES.items()}
_VALUE_NAMES = {arrow: name for name, arrow in _VALUE_TYPES.items()}


class _WrongResultError(Exception):
    pass


@dataclass(frozen=True)
class Operator:
    name: str
    version: str
    returns: str
    function: Callable[..., Any]

    def apply(self, inputs: Sequence[pa.Array]) -> pa.Array:
        """One value of the declared type for each row, or else an exception for `describe`.

        Strings are given as their bytes, which the native half checks faster than Arrow does.
        """
        result = self._conform(self.function(*inputs), len(inputs[0]))
        return result.view(pa.binary()) if self.returns == "string" else result

    def _conform(self, result: Any, rows: int) -> pa.Array:
        if isinstance(result, pa.ChunkedArray):
            result = result.combine_chunks()
        elif isinstance(result, np.ndarray) and result.ndim == 1:
            result = pa.array(result)
        elif not isinstance(result, pa.Array):
            raise self._wrong(f"a {type(result).__name__}, not an array; make one with pa.array()")
        if len(result) != rows:
            raise self._wrong(f"{len(result)} values for {rows} rows; it must return one for each")
        declared = _TYPES[self.returns]
        if result.type == declared:
            return result
        found = type_name(result.type)
        # pa.array() cannot tell the type of a block that holds nothing but nulls or empty lists.
        is_blank = found == "null" or (found == "list<null>" and pa.types.is_list(declared))
        if found != self.returns and not is_blank:
            raise self._wrong(f"{found}, but declared {self.returns}; cast it, or change `returns`")
        return result.cast(declared)

    def _wrong(self, result: str) -> _WrongResultError:
        """The function has returned, so its definition stands in for a traceback."""
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        place = (
            code and f'  File "{code.co_filename}", line {code.co_firstlineno}, in {code.co_name}'
        )
        return _WrongResultError(f"it returned {result}\n{place or ''}".rstrip())


def type_name(arrow: pa.DataType) -> str:
    """Headrace's name for a type, whichever of Arrow's layouts holds it; or else Arrow's name."""
    types = pa.types
    if types.is_dictionary(arrow):
        return type_name(arrow.value_type)
    if types.is_list(arrow) or types.is_large_list(arrow) or types.is_fixed_size_list(arrow):
        return f"list<{type_name(arrow.value_type)}>"
    if types.is_large_string(arrow) or str(arrow) == "string_view":
        return "string"
    if types.is_timestamp(arrow):
        return "timestamp"
    return _VALUE_NAMES.get(arrow) or str(arrow)


def describe(error: BaseException) -> str:
    """The traceback, from the first frame that is the user's."""
    if isinstance(error, _WrongResultError):
        return str(error)
    frames = error.__traceback__
    while frames and _is_ours(frames.tb_frame.f_globals.get("__name__", "")):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    # A lone surrogate, as in a file's name, cannot cross to Rust.
    return text.encode(errors="backslashreplace").decode()


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] in ("headrace", "importlib")
