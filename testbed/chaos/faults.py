"""Deals faults from a shuffled deck, so that even a short run meets most kinds.

Faults overlap, but a target has one at a time, and each is healed after a random while.
"""

import math
import random
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from testbed.chaos.cluster import Cluster
from testbed.chaos.link import Link
from testbed.chaos.trainers import Trainers
from testbed.process import Process

SECONDS_BETWEEN_FAULTS = (0.2, 1.0)
SHORT_SECONDS = (0.1, 1.5)
# Long enough for leases and requests to time out.
LONG_SECONDS = (5.0, 12.0)
# Longer than the consumer group waits for a member.
EXPELLED_SECONDS = (7.0, 10.0)
LONG_SHARE = 0.06
BROKER_SETTLES_SECONDS = 8


@dataclass
class Fault:
    target: object
    name: str
    strike: Callable[[], None]
    heal: Callable[[], None]
    seconds: tuple[float, float] | None = None


def _kill(process: Process) -> Fault:
    return Fault(process, process.name, process.kill, process.spawn)


def _pause(process: Process) -> Fault:
    return Fault(process, process.name, process.pause, process.resume)


def _leave(compactor: Process) -> Fault:
    def strike() -> None:
        compactor.stop()

    return Fault(compactor, compactor.name, strike, compactor.spawn)


def _pause_until_expelled(compactor: Process) -> Fault:
    return Fault(compactor, compactor.name, compactor.pause, compactor.resume, EXPELLED_SECONDS)


def _cut(link: Link) -> Fault:
    return Fault(link, link.address, link.cut, link.mend)


def _lose_replies(link: Link) -> Fault:
    return Fault(link, link.address, link.lose_replies, link.mend)


def _lose_disk(compactor: Process, state: Path) -> Fault:
    def strike() -> None:
        compactor.kill()
        if state.exists():
            shutil.rmtree(state)

    return Fault(compactor, compactor.name, strike, compactor.spawn)


class Faults:
    def __init__(self, cluster: Cluster, trainers: Trainers, seed: int, join: bool) -> None:
        self.dealt: Counter[str] = Counter()
        self._cluster = cluster
        (self._broker,) = cluster.processes["broker"]
        self._broker_last_down = -math.inf
        self._trainers = trainers
        self._join = join
        self._random = random.Random(seed)
        self._open: list[tuple[float, Fault]] = []
        self._log = cluster.project.folder / "faults.log"

    def inject(self, count: int, check: Callable[[], None]) -> None:
        """Deals that many faults, calling `check` between them, then heals them all."""
        deck = self._deck()
        postponed: list[str] = []
        while self.dealt.total() < count:
            self._heal_for(self._random.uniform(*SECONDS_BETWEEN_FAULTS))
            self.check_processes()
            check()
            self._watch_broker()
            # A kind whose targets are all harmed already waits for its turn.
            kind = next((k for k in postponed if self._free(k)), None)
            if kind:
                postponed.remove(kind)
            else:
                kind = next(deck)
            if choices := self._free(kind):
                self._strike(kind, self._random.choice(choices))
            elif kind not in postponed:
                postponed.append(kind)
        self._heal_for(SECONDS_BETWEEN_FAULTS[1])
        while self._open:
            self._heal(self._open.pop()[1])

    def check_processes(self) -> None:
        """Only a fault may end a process."""
        harmed = [fault.target for _, fault in self._open]
        roles = [process for group in self._cluster.processes.values() for process in group]
        for process in roles + self._trainers.ranks:
            if process not in harmed:
                process.check_running()

    def _kinds(self) -> dict[str, list[Fault]]:
        """Every fault that could be dealt now, by kind."""
        kinds = {}
        for role, processes in self._cluster.processes.items():
            kinds[f"kill -9 {role}"] = list(map(_kill, processes))
            kinds[f"SIGSTOP {role}"] = list(map(_pause, processes))
        compactors = self._cluster.processes["compactor"]
        kinds["compactor leaves, then joins"] = list(map(_leave, compactors))
        kinds["SIGSTOP compactor until it is expelled"] = list(
            map(_pause_until_expelled, compactors)
        )
        for route, links in self._cluster.links.items():
            kinds[f"cut {route}"] = list(map(_cut, links))
            kinds[f"lose replies, {route}"] = list(map(_lose_replies, links))
        trainers = self._trainers
        kinds["kill -9 trainers"] = [Fault(trainers, "all ranks", trainers.crash, trainers.start)]
        kinds["SIGSTOP trainer"] = [
            Fault(trainers, rank.name, rank.pause, rank.resume) for rank in trainers.ranks
        ]
        if self._join:
            kinds["lose the join's disk"] = [
                _lose_disk(compactor, self._cluster.project.folder / f"join-state-{node}")
                for node, compactor in enumerate(compactors, start=1)
            ]
        return kinds

    def _deck(self) -> Iterator[str]:
        kinds = list(self._kinds())
        while True:
            yield from self._random.sample(kinds, len(kinds))

    def _free(self, kind: str) -> list[Fault]:
        harmed = [fault.target for _, fault in self._open]
        if time.monotonic() - self._broker_last_down < BROKER_SETTLES_SECONDS:
            harmed += [self._broker, *self._cluster.links["roles to Kafka"]]
        return [fault for fault in self._kinds()[kind] if fault.target not in harmed]

    def _watch_broker(self) -> None:
        """Kafka is slow to start. Harmed as often as the rest, it would hardly carry a row."""
        if not self._broker.running() or not self._broker.ready():
            self._broker_last_down = time.monotonic()

    def _strike(self, kind: str, fault: Fault) -> None:
        is_long = self._random.random() < LONG_SHARE
        seconds = self._random.uniform(
            *(fault.seconds or (LONG_SECONDS if is_long else SHORT_SECONDS))
        )
        self._record(f"{kind}: {fault.name}, for {seconds:.1f} s")
        fault.strike()
        self._open.append((time.monotonic() + seconds, fault))
        self.dealt[kind] += 1

    def _heal(self, fault: Fault) -> None:
        self._record(f"healing {fault.name}")
        fault.heal()

    def _heal_for(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self._open.sort(key=lambda entry: entry[0])
        while self._open and self._open[0][0] < end:
            due, fault = self._open.pop(0)
            time.sleep(max(0, due - time.monotonic()))
            self._heal(fault)
        time.sleep(max(0, end - time.monotonic()))

    def _record(self, text: str) -> None:
        with self._log.open("a") as log:
            print(datetime.now(UTC).isoformat(), text, file=log)
