"""Keeps as many worker actors as the master wants: the master decides, and Ray places them."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import ray

from headrace.errors import HeadraceError, InvalidError, WaitTimeout
from headrace.ray._actor import HeadraceWorker
from headrace.ray._shipping import Shipment
from headrace.ray._status import StatusReader

_TICK_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30
# A worker that has just joined may be listed before its actor has told its address, and would pass
# for someone else's. So a lower count is followed only once it has held for this many ticks.
_TICKS_BEFORE_SHRINKING = 4

_log = logging.getLogger("headrace")


@dataclass(eq=False)
class _Worker:
    actor: Any
    call: Any
    """The one call that is out: to start, watch or drain."""
    address: str | None = None
    has_joined: bool = False
    is_draining: bool = False


class Workers:
    """Worker actors that follow `headrace_workers_wanted`, until `close` or this process's end.

    Args:
        config: The path of `headrace.toml` on every Ray node.
        master: The address of `headrace master` or `headrace serve`.
        min_workers, max_workers: Bounds on the number of actors.
        threads: Each worker's threads, and the CPUs that it takes from Ray.
        binary: The `headrace` program on the nodes. By default the one beside Python, or on PATH.
        env: More environment variables for the workers.
        actor_options: For Ray's `options()`, such as `resources` or `label_selector`.
        token: With the roles `worker` and `observe`. By default `HEADRACE_TOKEN`.
        ca_file: The authorities to trust, at this path here and on every node. By default
            `HEADRACE_CA_FILE`.
        operators: The names of the `@headrace.operator` functions to give the workers. By default
            all that this process has registered by now.
    """

    def __init__(
        self,
        config: str | os.PathLike[str],
        master: str,
        *,
        min_workers: int = 1,
        max_workers: int = 16,
        threads: int = 1,
        binary: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        actor_options: Mapping[str, Any] | None = None,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        operators: Iterable[str] | None = None,
    ) -> None:
        if not 0 <= min_workers <= max_workers or max_workers < 1:
            raise InvalidError("max_workers must be at least 1, and min_workers from 0 up to it")
        if threads < 1:
            raise InvalidError("threads must be above 0")
        token = (os.environ.get("HEADRACE_TOKEN", "") if token is None else token).strip()
        ca_file = os.environ.get("HEADRACE_CA_FILE") if ca_file is None else ca_file
        ca_file = os.path.abspath(ca_file) if ca_file else None
        self._status = StatusReader(master, token, ca_file)
        inherited = {
            "HEADRACE_TOKEN": token,
            "HEADRACE_CA_FILE": ca_file,
            "HEADRACE_TLS_NAME": os.environ.get("HEADRACE_TLS_NAME"),
            "HEADRACE__WORKER__THREADS": str(threads),
        }
        env = {**{name: value for name, value in inherited.items() if value}, **(env or {})}
        self._operators = Shipment.of(operators)
        # The token goes as an argument, because Ray's dashboard shows an actor's runtime_env.
        self._arguments = (
            binary and os.fspath(binary),
            os.path.abspath(config),
            master,
            env,
            self._operators,
        )
        self._bounds = (min_workers, max_workers)
        self._workers: list[_Worker] = []
        # The master lists a lost worker for a few seconds more.
        self._former_addresses: deque[str] = deque(maxlen=4 * max_workers)
        self._targets = deque([min_workers], maxlen=_TICKS_BEFORE_SHRINKING)
        self._failure: Exception | None = None
        self._pause, self._paused_until = 0.0, 0.0
        self._status_fault = ""
        self._closing, self._changed = threading.Event(), threading.Condition()

        self._ask_master(is_first=True)
        options = {"num_cpus": threads, "scheduling_strategy": "SPREAD", **(actor_options or {})}
        self._actor_class = ray.remote(HeadraceWorker).options(**options | {"max_restarts": 0})
        self._resize()
        self._thread = threading.Thread(target=self._run, name="headrace-workers", daemon=True)
        self._thread.start()

    @property
    def addresses(self) -> list[str]:
        """Those of the workers that the master has listed, and that are not draining."""
        up = (w for w in self._workers if w.has_joined and not w.is_draining)
        return [worker.address for worker in up if worker.address]

    def wait(self, count: int = 1, timeout: float | None = 120.0) -> None:
        """Waits until `count` workers are up. If one fails to start meanwhile, raises the cause."""

        def is_decided() -> bool:
            return len(self.addresses) >= count or bool(self._failure) or self._closing.is_set()

        with self._changed:
            self._changed.wait_for(is_decided, timeout)
            if len(self.addresses) >= count:
                return
            if self._failure:
                raise HeadraceError(f"a worker could not start: {_cause(self._failure)}")
        if self._closing.is_set():
            raise InvalidError("these Workers are closed; make new ones")
        raise WaitTimeout(
            f"{len(self.addresses)} of {count} workers are up after {timeout} s; check that the master "
            "is running, that min_workers asks for them, and with `ray status` that the cluster has CPUs free"
        )

    def close(self) -> None:
        """Drains every worker, and waits for that."""
        self._closing.set()
        self._thread.join()

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self) -> None:
        try:
            # After ray.shutdown(), any call would start a new cluster.
            while ray.is_initialized() and (self._workers or not self._closing.is_set()):
                if not self._closing.is_set():
                    self._ask_master(is_first=False)
                with self._changed:
                    self._collect()
                    self._resize()
                    self._changed.notify_all()
                time.sleep(_TICK_SECONDS)
        finally:
            with self._changed:
                self._workers = []
                self._closing.set()
                self._changed.notify_all()

    def _ask_master(self, is_first: bool) -> None:
        """While the master is away, the workers stay as they are, ready for its return."""
        try:
            status = self._status.read()
        except (OSError, InvalidError) as error:
            if is_first and isinstance(error, InvalidError):
                raise
            if str(error) != self._status_fault:
                _log.warning("headrace: cannot learn how many workers are wanted: %s", error)
            self._status_fault = str(error)
            return
        self._status_fault = ""
        listed = {worker["address"] for worker in status["workers"]}
        for worker in self._workers:
            if worker.address and worker.address in listed and not worker.has_joined:
                _log.info("headrace: a worker is up at %s", worker.address)
                worker.has_joined, self._failure = True, None
        own = {worker.address for worker in self._workers if worker.address}
        # Another worker cannot take the place of one of ours if it lacks an operator that is in use.
        needed = _operators_of(*status["jobs"]).intersection(self._operators.pickles)
        able = {w["address"] for w in status["workers"] if needed <= _operators_of(w)}
        others = len(able.difference(own, self._former_addresses))
        least, most = self._bounds
        self._targets.append(min(max(status["workers_wanted"] - others, least), most))

    def _collect(self) -> None:
        calls = {worker.call: worker for worker in self._workers}
        answered, _ = ray.wait(list(calls), num_returns=max(len(calls), 1), timeout=0)
        for call in answered:
            worker = calls[call]
            try:
                answer = ray.get(call)
            except ray.exceptions.RayError as error:
                self._lose(worker, error)
                continue
            if worker.is_draining:
                _log.info("headrace: the worker at %s has drained", worker.address)
                self._remove(worker)
                continue
            if worker.address is None:
                worker.address = answer
            worker.call = worker.actor.watch.remote(_TICK_SECONDS)

    def _lose(self, worker: _Worker, error: Exception) -> None:
        _log.warning("headrace: lost %s: %s", worker.address or "a new worker", _cause(error))
        self._remove(worker)
        if not worker.has_joined:
            self._failure = error
        elif isinstance(error, ray.exceptions.RayActorError):
            return
        # Unlike one whose node was lost, this one would most likely fail again.
        now = time.monotonic()
        is_repeat = now < self._paused_until + _LONGEST_PAUSE_SECONDS
        self._pause = min(max(2 * self._pause * is_repeat, 1), _LONGEST_PAUSE_SECONDS)
        self._paused_until = now + self._pause

    def _resize(self) -> None:
        target = 0 if self._closing.is_set() else max(self._targets)
        kept = [worker for worker in self._workers if not worker.is_draining]
        # The oldest have the warmest caches, and those that are not up yet have nothing to lose.
        for worker in sorted(kept, key=lambda worker: worker.address is None)[target:]:
            if worker.address is None:
                self._remove(worker)
            else:
                worker.is_draining, worker.call = True, worker.actor.drain.remote()
        for _ in range(target - len(kept) if time.monotonic() >= self._paused_until else 0):
            actor = self._actor_class.remote()
            self._workers = [*self._workers, _Worker(actor, actor.start.remote(*self._arguments))]

    def _remove(self, worker: _Worker) -> None:
        ray.kill(worker.actor)
        if worker.address:
            self._former_addresses.append(worker.address)
        self._workers = [other for other in self._workers if other is not worker]


def _operators_of(*holders: Mapping[str, Any]) -> set[tuple[str, str]]:
    """Of jobs or workers in the status. An older master lists none."""
    return {(op["name"], op["version"]) for one in holders for op in one.get("operators", [])}


def _cause(error: Exception) -> str:
    """Ray wraps what an actor raised in a traceback."""
    return str(getattr(error, "cause", None) or error).strip()
