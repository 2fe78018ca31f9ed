"""Runs every seed and policy side by side, through one real table and its join.

A simulated hour takes as long as its work does. Trainers wait for exactly the hours that are due,
so the results do not depend on the machine's speed, as long as clicks make it into the window.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import headrace
from testbed.loop.model import Server, Trainer
from testbed.loop.world import Visits, World
from testbed.project import Project

POLICIES = ("frozen", "periodic", "continuous")
VISITS_AN_HOUR = 1024
# Trainers leave the newest hours alone: those are still in the join's window.
LABEL_DELAY_HOURS = 2
WINDOW_SECONDS = 2
CLICK_DELAYS_SECONDS = (0.1, 0.2, 0.4, 0.8)

CONFIG = {
    "table": {"name": "impressions", "commit_interval": "200ms"},
    "columns": {
        "impression": "int64",
        "seed": "int32",
        "policy": "string",
        "hour": "int32",
        "user": "int64",
        "item": "int64",
        "price": "float32",
        "explored": "bool",
        "checkpoint": "int32",
        "score": "float32",
    },
    "join": {
        "key": "impression",
        "window": f"{WINDOW_SECONDS}s",
        "shards": 1,
        "outcomes": {"click": {"type": "int32", "default": 0}},
    },
}


@dataclass(frozen=True)
class Plan:
    """All in simulated hours, but for `seeds`."""

    seeds: int = 5
    warm_up: int = 72
    hours: int = 120
    period: int = 24
    half_life: float = 48

    def retrains(self, policy: str, hour: int) -> bool:
        """Whether there is a new checkpoint at the start of this hour. Hour 0 ends the warm-up."""
        every = {"frozen": self.hours, "periodic": self.period, "continuous": 1}[policy]
        return hour >= 0 and hour % every == 0


@dataclass(frozen=True)
class Outcome:
    impressions: pa.Table
    """Every row of the table, as the join labelled it."""
    clicks_sent: int


class Arm:
    """One policy in one world. It learns only from what its own models showed."""

    def __init__(self, url: str, folder: Path, seed: int, policy: str) -> None:
        self.seed, self.policy = seed, policy
        checkpoints = folder / f"{policy}-{seed}"
        self.trainer = Trainer(url, f"seed = {seed} AND policy = '{policy}'", checkpoints, seed)
        self._server = Server(checkpoints)

    def serve(
        self, visits: Visits, hour: int, ids: NDArray[np.int64]
    ) -> tuple[pa.RecordBatch, NDArray[np.int64]]:
        """The impressions, and the ids of those that will be clicked."""
        scores = self._server.score(visits)
        shown = np.arange(len(ids)), np.where(visits.explored, 0, scores.argmax(axis=1))
        impressions = {
            "impression": ids,
            "seed": pa.repeat(self.seed, len(ids)),
            "policy": pa.repeat(self.policy, len(ids)),
            "hour": pa.repeat(hour, len(ids)),
            "user": visits.users,
            "item": visits.candidates[shown],
            "price": visits.prices[shown],
            "explored": visits.explored,
            "checkpoint": pa.repeat(self._server.checkpoint, len(ids)),
            "score": scores[shown],
        }
        return pa.RecordBatch.from_pydict(impressions), ids[visits.would_click[shown]]


def run(plan: Plan, folder: Path, on_hour: Callable[[int], None]) -> Outcome:
    with Project(folder, CONFIG) as project, ExitStack() as stack:
        project.run("init")
        service = project.serve()
        arms = [
            Arm(service.url, folder / "checkpoints", seed, policy)
            for seed in range(plan.seeds)
            for policy in POLICIES
        ]
        for arm in arms:
            stack.enter_context(closing(arm.trainer))
        clicks_sent = _live(plan, arms, service.url, on_hour)
        service.wait_for_rows((plan.warm_up + plan.hours) * len(arms) * VISITS_AN_HOUR)
        everything = {"batch_size": 65536, "passthrough": ["*"]}
        with headrace.Loader(service.url, everything) as loader:
            rows = pa.Table.from_batches([batch.passthrough for batch in loader])
        return Outcome(rows, clicks_sent)


def _live(plan: Plan, arms: list[Arm], url: str, on_hour: Callable[[int], None]) -> int:
    worlds = [World(seed, plan.half_life) for seed in range(plan.seeds)]
    next_id, clicking = 0, []
    with (
        headrace.Producer(url) as site,
        headrace.Producer(url) as browsers,
        ThreadPoolExecutor(max_workers=plan.warm_up + LABEL_DELAY_HOURS) as users,
    ):
        for hour in range(-plan.warm_up, plan.hours):
            for arm in arms:
                if plan.retrains(arm.policy, hour):
                    arm.trainer.catch_up((plan.warm_up + hour - LABEL_DELAY_HOURS) * VISITS_AN_HOUR)
            visits = [world.next_hour(VISITS_AN_HOUR) for world in worlds]
            served = []
            for arm in arms:
                ids = np.arange(next_id, next_id := next_id + VISITS_AN_HOUR)
                served.append(arm.serve(visits[arm.seed], hour, ids))
            impressions, clicked = zip(*served, strict=True)
            site.send(pa.concat_batches(impressions))  # one request, so that all share one window
            site.flush()
            clicking.append(users.submit(_click_later, browsers, np.concatenate(clicked)))
            on_hour(hour)
        return sum(clicks.result() for clicks in clicking)


def _click_later(browsers: headrace.Producer, impressions: NDArray[np.int64]) -> int:
    shown_at, turns = time.monotonic(), impressions % len(CLICK_DELAYS_SECONDS)
    for turn, delay in enumerate(CLICK_DELAYS_SECONDS):
        time.sleep(max(0, shown_at + delay - time.monotonic()))
        due = impressions[turns == turn]
        browsers.send_outcomes(pa.table({"impression": due, "click": np.ones_like(due)}))
    return len(impressions)
