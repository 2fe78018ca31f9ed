"""What follows a checkpoint on rank 0, and must not hold up the next: its mark, and pruning."""

import logging
import math
import threading
import time
from collections import deque
from typing import Any

from headrace._checkpoints.catalog import Catalog
from headrace._checkpoints.manifest import Checkpoint, Manifest, hour_of, surplus
from headrace._checkpoints.tasks import Task, in_order
from headrace.errors import HeadraceError
from headrace.loader import Loader

_log = logging.getLogger("headrace")

# Marks stay in the table for good, and a trainer may save every second.
_SECONDS_BETWEEN_MARKS = 60


class Chores:
    def __init__(self, catalog: Catalog, loader: Loader, keep_last: int, keep_hourly: int) -> None:
        self._catalog, self._loader = catalog, loader
        self._keep_last, self._keep_hourly = keep_last, keep_hourly
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Manifest, dict[str, Any]]] = deque()
        self._is_working = False
        self._task: Task[None] | None = None
        self._known: list[Manifest] | None = None
        self._unmarked: tuple[Checkpoint, dict[str, Any]] | None = None
        self._marked_at = -math.inf

    def add(self, manifest: Manifest, cursor: dict[str, Any]) -> None:
        with self._lock:
            self._waiting.append((manifest, cursor))
            was_working, self._is_working = self._is_working, True
        if not was_working:
            self._task = Task(self._work)

    def finish(self) -> None:
        """Waits for what is under way, and marks the latest checkpoint even if no mark is due."""
        self._wait()
        if self._unmarked is not None:
            self.mark(*self._unmarked)

    def forget(self) -> None:
        """For when the folder may have changed behind this trainer's back."""
        self._wait()
        self._known = None

    def mark(self, checkpoint: Checkpoint, cursor: dict[str, Any]) -> None:
        """Training can do without a mark, and the next one covers these rows too."""
        self._unmarked = None
        try:
            self._loader.mark(checkpoint.mark, cursor)
        except HeadraceError as error:
            _log.warning(
                "headrace: %s is saved, but has no lineage mark: %s", checkpoint.path, error
            )
        self._marked_at = time.monotonic()

    def _wait(self) -> None:
        task, self._task = self._task, None
        if task is not None:
            task.result()

    def _work(self) -> None:
        try:
            while saved := self._take():
                latest, cursor = saved[-1]
                self._unmarked = latest.checkpoint, cursor
                if time.monotonic() - self._marked_at >= _SECONDS_BETWEEN_MARKS:
                    self.mark(*self._unmarked)
                try:
                    self._prune([manifest for manifest, _ in saved])
                except (HeadraceError, OSError) as error:
                    self._known = None
                    _log.warning("headrace: old checkpoints are not pruned yet: %s", error)
        except BaseException:
            self._is_working = False
            raise

    def _take(self) -> list[tuple[Manifest, dict[str, Any]]]:
        with self._lock:
            saved = list(self._waiting)
            self._waiting.clear()
            self._is_working = bool(saved)
        return saved

    def _prune(self, new: list[Manifest]) -> None:
        store = self._catalog.store
        if self._known is None:
            older = [number for number in store.numbers() if number < new[0].number]
            self._known = [*filter(None, in_order(self._readable, older, store.at_once)), *new]
        else:
            is_same_hour = hour_of(self._known[-1]) == hour_of(new[-1])
            self._known += new
            if is_same_hour and new[-1].links >= self._keep_last + len(new):
                return  # all that is no longer kept for itself is in the newest chain
        doomed = surplus(self._known, self._keep_last, self._keep_hourly)
        for manifest in doomed:
            store.delete(manifest.number, manifest.id)
        numbers = {manifest.number for manifest in doomed}
        self._known = [manifest for manifest in self._known if manifest.number not in numbers]

    def _readable(self, number: int) -> Manifest | None:
        try:
            return self._catalog.manifest(number)
        except OSError:
            raise
        except HeadraceError as error:
            _log.warning("headrace: pruning leaves one alone: %s", error)
            return None
