"""A group of ranks that dies as one, and resumes from a checkpoint at another size.

`consumed` holds the rows up to the latest checkpoint, in the order a model would have learnt them:
each row's position, and then its fingerprint.
"""

import json
import random
import sys
from array import array
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from testbed.chaos.events import JOB
from testbed.checkout import ROOT
from testbed.process import Process

WORLD_SIZES = (1, 2, 3)
BATCH_SIZES = (32, 100, 257)
MOST_STEPS_LOST = 3


class Trainers:
    def __init__(self, folder: Path, master_url: str, seed: int, env: Mapping[str, str]) -> None:
        self.consumed = array("q")
        # Steps whose ranks disagreed on the cursor, or got no rows or unequal shares.
        self.uneven_steps = 0
        self.runs = 0
        self.ranks: list[Process] = []
        self._folder = folder
        self._master_url = master_url
        self._random = random.Random(seed)
        self._env = env
        self._cursor: Any = None
        # Steps that every rank has finished since the checkpoint, and where each rank's next begins.
        self._steps: deque[list[Any]] = deque()
        self._offsets: list[int] = []

    @property
    def rows_consumed(self) -> int:
        return len(self.consumed) // 2

    def start(self) -> None:
        self.runs += 1
        world_size = self._random.choice(WORLD_SIZES)
        job = {**JOB, "follow": True, "max_wait": "300ms"}
        job["batch_size"] = self._random.choice(BATCH_SIZES)
        self.ranks = [self._rank(rank, world_size, job) for rank in range(world_size)]
        self._offsets = [0] * world_size
        for process in self.ranks:
            process.spawn()

    def crash(self) -> None:
        """Kills every rank. The last checkpoint is a few steps old, as it would be."""
        self.checkpoint(steps_lost=self._random.randint(0, MOST_STEPS_LOST))

    def checkpoint(self, steps_lost: int = 0) -> None:
        """Kills every rank, and keeps the steps that all of them had finished."""
        self.close()
        self._read_steps()
        while len(self._steps) > steps_lost:
            self._keep_step()
        self._steps.clear()
        for rank in self.ranks:
            rank.log.with_suffix(".steps").unlink()
        self.ranks = []

    def have_reached(self, rows: int) -> bool:
        """Whether all but fewer rows than ranks, which make no step, have been consumed."""
        self._read_steps()
        current = sum(len(part["rows"]) for step in self._steps for part in step)
        return rows - self.rows_consumed - current < len(self.ranks)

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
        return Process(name, command, log, cwd=ROOT, env=self._env)

    def _read_steps(self) -> None:
        lines = []
        for rank, offset in zip(self.ranks, self._offsets, strict=False):
            with rank.log.with_suffix(".steps").open("rb") as file:
                file.seek(offset)
                # What follows the last newline is a line that the rank had not finished.
                lines.append(file.read().split(b"\n")[:-1])
        for step in zip(*lines, strict=False):
            self._offsets = [n + len(line) + 1 for n, line in zip(self._offsets, step, strict=True)]
            self._steps.append([json.loads(line) for line in step])
            if len(self._steps) > MOST_STEPS_LOST:
                self._keep_step()

    def _keep_step(self) -> None:
        step = self._steps.popleft()
        sizes = [len(part["rows"]) for part in step]
        self._cursor = step[0]["cursor"]
        agreed = all(part["cursor"] == self._cursor for part in step)
        self.uneven_steps += not agreed or min(sizes) == 0 or max(sizes) - min(sizes) > 1
        self.consumed.extend(number for part in step for row in part["rows"] for number in row)
