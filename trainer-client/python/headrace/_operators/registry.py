"""The operators that this process has registered."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import pyarrow as pa

from headrace import _native
from headrace._operators.calls import call
from headrace._operators.function import Operator, type_name
from headrace.errors import InvalidError

_Function = TypeVar("_Function", bound=Callable[..., Any])

_operators: dict[str, Operator] = {}


def operator(
    *, returns: str | pa.DataType, version: str | int = "1", name: str | None = None
) -> Callable[[_Function], _Function]:
    """Lets jobs use a function as `{ op = "call", name = "..." }`. The function is left as it is.

    It gets a pyarrow array for the feature and one for each of the job's `with`, and returns an
    array of the same length. Each row's result must depend on that row alone.

    Args:
        returns: The result's type, as a config names it ("int64", "list<string>") or as pyarrow does.
        version: Change it whenever a result changes. It is part of each feature's digest.
        name: What jobs call it. By default the function's name.
    """
    if not isinstance(returns, str | pa.DataType):
        raise InvalidError(f'`returns` is a type\'s name such as "int64", not {returns!r}')
    if not isinstance(version, str | int):
        raise InvalidError(f'`version` is a string such as "1", not {version!r}')
    declared = _native.column_type(returns if isinstance(returns, str) else type_name(returns))

    def decorate(function: _Function) -> _Function:
        own_name = getattr(function, "__name__", "") if name is None else name
        register(Operator(own_name, str(version), declared, function))
        return function

    return decorate


def register(new: Operator) -> None:
    """A definition that is run again, as in a notebook, replaces itself. No other may."""
    old = _operators.get(new.name)
    if old and _origin(old) != _origin(new):
        raise InvalidError(
            f"an operator named `{new.name}` is registered already, by {_origin(old)}; give one of "
            "them another `name`"
        )
    _native.set_operator(new.name, new.version, new.returns, functools.partial(call, new))
    _operators[new.name] = new


def registered() -> dict[str, Operator]:
    return dict(sorted(_operators.items()))


def _origin(defined: Operator) -> str:
    function = defined.function
    name = getattr(function, "__qualname__", type(function).__name__)
    return f"{getattr(function, '__module__', '?')}.{name}"
