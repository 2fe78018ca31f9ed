"""Lets any number of requests use a model, or one thread change it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Gate:
    """A change that is waiting holds back new requests, so a busy server cannot starve it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._depths: dict[int, int] = {}
        """By thread, since a request may enter again from within."""
        self._is_closed = False

    def holds_this_thread(self) -> bool:
        return threading.get_ident() in self._depths

    def enter(self, *_: Any) -> None:
        thread = threading.get_ident()
        with self._changed:
            while self._is_closed and thread not in self._depths:
                self._changed.wait()
            self._depths[thread] = self._depths.get(thread, 0) + 1

    def leave(self, *_: Any) -> None:
        thread = threading.get_ident()
        with self._changed:
            if (depth := self._depths.pop(thread, 0)) > 1:
                self._depths[thread] = depth - 1
            elif not self._depths:
                self._changed.notify_all()

    @contextmanager
    def closed(self) -> Iterator[None]:
        """For one thread at a time."""
        try:
            with self._changed:
                self._is_closed = True
                self._changed.wait_for(lambda: not self._depths)
            yield
        finally:
            with self._changed:
                self._is_closed = False
                self._changed.notify_all()
