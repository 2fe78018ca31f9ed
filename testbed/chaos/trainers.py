"""A group of ranks that dies as one, and resumes from a checkpoint at another size.

`consumed` holds the rows up to the latest checkpoint, in the order a model would have learnt them.
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

from testbed.chaos.events import JOB
from testbed.checkout import ROOT
from testbed.process import Process

WORLD_SIZES = (1, 2, 3)
BATCH_SIZES = (32, 100, 257)
MOST_STEPS_LOST = 3


class Trainers:
    def __init__(self, folder: Path, master_url: str, seed: int) -> None:
        self.consumed: list[tuple[int, int]] = []
        # Steps whose ranks disagreed on the cursor, or got no rows or unequal shares.
        self.uneven_steps = 0
        self.runs = 0
        self.ranks: list[Process] = []
        self._folder = folder
        self._master_url = master_url
        self._random = random.Random(seed)
        self._cursor: Any = None

    def start(self) -> None:
        self.runs += 1
        world_size = self._random.choice(WORLD_SIZES)
        job = {**JOB, "follow": True, "max_wait": "300ms"}
        job["batch_size"] = self._random.choice(BATCH_SIZES)
        self.ranks = [self._rank(rank, world_size, job) for rank in range(world_size)]
        for process in self.ranks:
            process.spawn()

    def crash(self) -> None:
        """Kills every rank. The last checkpoint is a few steps old, as it would be."""
        self.checkpoint(steps_lost=self._random.randint(0, MOST_STEPS_LOST))

    def checkpoint(self, steps_lost: int = 0) -> None:
        """Kills every rank, and keeps the steps that all of them had finished."""
        self.close()
        steps = self._finished_steps()
        for step in steps[: max(0, len(steps) - steps_lost)]:
            sizes = [len(part["rows"]) for part in step]
            self._cursor = step[0]["cursor"]
            agreed = all(part["cursor"] == self._cursor for part in step)
            self.uneven_steps += not agreed or min(sizes) == 0 or max(sizes) - min(sizes) > 1
            self.consumed += [tuple(row) for part in step for row in part["rows"]]
        self.ranks = []

    def have_reached(self, rows: int) -> bool:
        """Whether all but fewer rows than ranks, which make no step, have been consumed."""
        current = sum(len(part["rows"]) for step in self._finished_steps() for part in step)
        return rows - len(self.consumed) - current < len(self.ranks)

    def close(self) -> None:
        for process in self.ranks:
            process.kill()

    def _rank(self, rank: int, world_size: int, job: dict[str, Any]) -> Process:
        name = f"trainer-{self.runs}-rank-{rank}"
        log = self._folder / f"{name}.log"
        log.with_suffix(".steps").touch()
        loader = {"source": self._master_url, "job": job, "rank": rank, "world_size": world_size}
        settings = {
            "loader": {**loader, "run_id": f"run-{self.runs}", "timeout": 300},
            "cursor": self._cursor,
            "steps": str(log.with_suffix(".steps")),
        }
        command = [sys.executable, "-m", "testbed.chaos.rank", json.dumps(settings)]
        return Process(name, command, log, cwd=ROOT)

    def _finished_steps(self) -> list[tuple[Any, ...]]:
        # What follows the last newline is a line that the rank had not finished.
        lines = (rank.log.with_suffix(".steps").read_text().split("\n")[:-1] for rank in self.ranks)
        return [tuple(map(json.loads, step)) for step in zip(*lines, strict=False)]
