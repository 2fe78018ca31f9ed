"""Deals faults from a shuffled deck, so that even a short run meets most kinds.

Faults overlap, but a target has one at a time.
"""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from testbed.chaos import damage, outages
from testbed.chaos.faults import POLL_SECONDS, Fault, Kind, Scene

SECONDS_BETWEEN_FAULTS = (0.2, 1.0)
# A kind that waits for its targets through so many turns ends the faults that have them.
TURNS_TO_WAIT = 4
PATIENCE_SECONDS = 180


def choose_kinds(pattern: str, join: bool) -> dict[str, Kind]:
    kinds = outages.kinds(join) | damage.kinds(join)
    return {name: kinds[name] for name in sorted(kinds) if re.search(pattern, name)}


class Dealer:
    def __init__(self, scene: Scene, kinds: Mapping[str, Kind]) -> None:
        self.dealt: Counter[str] = Counter()
        self._scene = scene
        self._kinds = kinds
        self._deck = self._shuffled()
        # The kinds that could not be dealt when drawn, and how many turns each has waited.
        self._waiting: dict[str, int] = {}
        # The faults under way, each with the time of its next step.
        self._open: list[tuple[float, Fault]] = []

    def harmed(self) -> list[object]:
        return [target for _, fault in self._open for target in fault.targets]

    def deal(self, count: int, attend: Callable[[], None]) -> None:
        """Deals that many more faults, calling `attend` between them, and lets them all heal."""
        goal, turn = self.dealt.total() + count, time.monotonic()
        last_dealt = turn
        while self.dealt.total() < goal:
            # Time that a slow step took is made up for, but not with a burst.
            turn = max(turn, time.monotonic() - 1)
            turn += self._scene.dice.uniform(*SECONDS_BETWEEN_FAULTS)
            self._go_on_until(turn)
            attend()
            if self._take_a_turn():
                last_dealt = turn
            elif turn - last_dealt > PATIENCE_SECONDS:
                raise TimeoutError(f"no fault could be dealt for {PATIENCE_SECONDS} s")
        self._go_on_until(time.monotonic() + SECONDS_BETWEEN_FAULTS[1])
        self._hurry([fault for _, fault in self._open])

    def _shuffled(self) -> Iterator[str]:
        while True:
            yield from self._scene.dice.sample(list(self._kinds), len(self._kinds))

    def _take_a_turn(self) -> bool:
        for kind in list(self._waiting):
            self._waiting[kind] += 1
            if self._try_to_deal(kind, insist=self._waiting[kind] > TURNS_TO_WAIT):
                del self._waiting[kind]
                return True
        for _ in self._kinds:
            if self._try_to_deal(kind := next(self._deck), insist=False):
                return True
            self._waiting.setdefault(kind, 0)
        return False

    def _try_to_deal(self, kind: str, insist: bool) -> bool:
        choices = self._kinds[kind](self._scene)
        if choices and insist and all(map(self._in_the_way_of, choices)):
            # A broker's fault is no loss of a leader unless it runs its course.
            in_the_way = self._in_the_way_of(self._scene.dice.choice(choices))
            self._hurry([f for f in in_the_way if self._scene.cluster.kafka not in f.targets])
            choices = self._kinds[kind](self._scene)
        if not (free := [fault for fault in choices if not self._in_the_way_of(fault)]):
            return False
        fault = self._scene.dice.choice(free)
        self._scene.note(f"{kind}: {fault.name}")
        self.dealt[kind] += 1
        self._step(fault)
        return True

    def _in_the_way_of(self, fault: Fault) -> list[Fault]:
        return [other for _, other in self._open if any(t in other.targets for t in fault.targets)]

    def _step(self, fault: Fault) -> None:
        self._open = [entry for entry in self._open if entry[1] is not fault]
        if (seconds := next(fault.steps, None)) is None:
            self._scene.note(f"healed {fault.name}")
        else:
            self._open.append((time.monotonic() + seconds, fault))

    def _go_on_until(self, end: float) -> None:
        while self._open:
            due, fault = min(self._open, key=lambda entry: entry[0])
            if due >= end:
                break
            time.sleep(max(0, due - time.monotonic()))
            self._step(fault)
        time.sleep(max(0, end - time.monotonic()))

    def _hurry(self, faults: list[Fault]) -> None:
        """Takes these faults through their remaining steps with hardly a wait."""
        while left := [fault for _, fault in self._open if fault in faults]:
            for fault in left:
                self._step(fault)
            self._go_on_until(time.monotonic() + POLL_SECONDS)
