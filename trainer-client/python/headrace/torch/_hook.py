"""A hook for the user's modules and optimisers that leaves them as easy to copy and drop as before."""

import weakref
from collections.abc import Callable
from typing import Any


class Hook:
    """Calls a method for as long as its object lives. A copy or a pickle of it does nothing."""

    def __init__(self, method: Callable[..., Any] | None = None) -> None:
        self._method = None if method is None else weakref.WeakMethod(method)

    def __call__(self, *arguments: Any) -> None:
        if self._method is not None and (method := self._method()) is not None:
            method(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hook, ()
