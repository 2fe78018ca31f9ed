"""What a fault is, and what it can reach.

A fault is a generator. It does its harm, yields for as long as that is to last, and then heals it.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from testbed.chaos.cluster import Cluster
from testbed.chaos.producers import Producers
from testbed.chaos.trainers import Trainers

SHORT_SECONDS = (0.1, 1.5)
# Long enough for leases and requests to time out.
LONG_SECONDS = (5.0, 12.0)
LONG_SHARE = 0.06
POLL_SECONDS = 0.05

# Each item is the seconds to wait before the next step.
Steps = Iterator[float]


@dataclass(eq=False)
class Fault:
    name: str
    # No other fault may have any of these at the same time.
    targets: Sequence[object]
    steps: Steps


@dataclass
class Scene:
    cluster: Cluster
    producers: Producers
    trainers: Trainers
    dice: random.Random
    # Counts for the report: of what went on, and of what went wrong.
    activity: Counter[str] = field(default_factory=Counter)
    findings: Counter[str] = field(default_factory=Counter)

    def a_while(self) -> float:
        is_long = self.dice.random() < LONG_SHARE
        return self.dice.uniform(*(LONG_SECONDS if is_long else SHORT_SECONDS))

    def note(self, text: str) -> None:
        with (self.cluster.project.folder / "faults.log").open("a") as log:
            print(datetime.now(UTC).isoformat(), text, file=log)

    def find(self, finding: str, evidence: str) -> None:
        self.findings[finding] += 1
        self.note(f"FINDING, {finding}: {evidence}")
        print(f"Found: {finding}: {evidence}", flush=True)


# Gives every fault of one kind that could be dealt now.
Kind = Callable[[Scene], list[Fault]]
