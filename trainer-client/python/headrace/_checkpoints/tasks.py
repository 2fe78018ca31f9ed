"""Work on other threads. `concurrent.futures` would refuse it once the program begins to exit,
which is just when a trainer's last checkpoint may still be on its way to the store.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Generic, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class Task(Generic[T]):
    """Starts at once. The program waits for it before it exits."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work: Callable[[], T] | None = work
        self._result: T
        self._failure: BaseException | None = None
        self._finished = threading.Event()
        try:
            threading.Thread(target=self._run, name="headrace-checkpoint", daemon=False).start()
        except RuntimeError:  # Python 3.12 starts no threads during exit
            self._run()

    def is_done(self) -> bool:
        return self._finished.is_set()

    def wait(self) -> None:
        self._finished.wait()

    def result(self) -> T:
        self.wait()
        if self._failure is not None:
            raise self._failure
        return self._result

    def _run(self) -> None:
        work, self._work = self._work, None  # what it holds is freed when it ends
        assert work is not None
        try:
            self._result = work()
        except BaseException as error:
            self._failure = error
        self._finished.set()


def in_order(work: Callable[[T], U], items: Iterable[T], at_once: int) -> Iterator[U]:
    """Like `map`, with up to `at_once` items under way. None is left running after an error."""
    if at_once == 1:
        yield from map(work, items)
        return
    running: deque[Task[U]] = deque()
    try:
        for item in items:
            running.append(Task(partial(work, item)))
            if len(running) == at_once:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for task in running:
            with suppress(Exception):
                task.result()
