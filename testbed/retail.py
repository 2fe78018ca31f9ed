"""Measures on the retail log what derived columns gain, and what stale weights cost."""

import argparse
import tempfile
import tomllib
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

import headrace
from examples.train_sequence import Learner, Rows, quality, test_then_train
from testbed.checkout import EXAMPLES
from testbed.process import unwind_on_sigterm
from testbed.project import Project

JOB = EXAMPLES / "retail" / "job.toml"
HOUR = 3600
AGES = {"Fresh": 0, "An hour": HOUR, "A day": 24 * HOUR, "A week": 7 * 24 * HOUR}
# Fresh weights have learnt every earlier quarter of an hour.
STEP_SECONDS = 900

Quality = tuple[float, float]


def cells(by_seed: list[Quality]) -> str:
    """The mean of each measure over the seeds, and its range."""
    measures = np.array(by_seed).T
    return " | ".join(f"{m.mean():.4f} ({m.min():.4f} to {m.max():.4f})" for m in measures)


def second_half(ranks: torch.Tensor) -> Quality:
    return quality(ranks[len(ranks) // 2 :])


def gain_from_derived_columns(config: Path, seeds: int) -> str:
    lines = ["| Negatives | Derived columns | HR@10 | NDCG@10 |", "|---|---|---|---|"]
    with headrace.Loader(config, JOB) as loader:
        batches = list(loader)
    for negatives in ("recent", "uniform"):
        for use_derived in (False, True):
            learners = (Learner(loader, negatives, seed, use_derived) for seed in range(seeds))
            runs = [torch.cat(list(test_then_train(learner, batches))) for learner in learners]
            used = "With" if use_derived else "Without"
            lines.append(
                f"| {negatives.title()} | {used} | {cells(list(map(second_half, runs)))} |"
            )
    return "\n".join(lines)


def steps_by_event_time(config: Path) -> list[tuple[int, Rows]]:
    """The job's rows, a quarter of an hour at a time, each with the second at which that begins."""
    job = tomllib.loads(JOB.read_text())
    with headrace.Loader(config, job | {"passthrough": ["*"], "batch_size": 65536}) as loader:
        table = pa.Table.from_batches([batch.passthrough for batch in loader])
    transform = headrace.Transform(JOB, table.schema)
    steps = table["InvoiceDate"].cast(pa.int64()).to_numpy() // (STEP_SECONDS * 10**6)
    if (np.diff(steps) < 0).any():
        raise SystemExit("The log must be in order of time.")
    numbers, firsts, counts = np.unique(steps, return_index=True, return_counts=True)
    return [
        (int(number) * STEP_SECONDS, Rows.of(transform(table.slice(first, count))))
        for number, first, count in zip(numbers, firsts, counts, strict=True)
    ]


def ranks_by_age(learner: Learner, steps: list[tuple[int, Rows]]) -> dict[str, torch.Tensor]:
    """Ranks the second half of the steps with the weights that each age would have been serving."""
    times = np.array([time for time, _ in steps])
    served_before = defaultdict(list)
    for name, age in AGES.items():
        for step in range(len(steps) // 2, len(steps)):
            served_before[int(np.searchsorted(times, times[step] - age))].append((name, step))
    ranks = defaultdict(list)
    for learnt, (_, rows) in enumerate(steps):
        for name, step in served_before[learnt]:
            ranks[name].append(learner.ranks(steps[step][1]))
        learner.learn(rows)
    return {name: torch.cat(ranks[name]) for name in AGES}


def cost_of_staleness(config: Path, seeds: int) -> str:
    steps = steps_by_event_time(config)
    with headrace.Loader(config, JOB) as loader:
        runs = [ranks_by_age(Learner(loader, "recent", seed), steps) for seed in range(seeds)]
    lines = ["| Age of the weights | HR@10 | NDCG@10 |", "|---|---|---|"]
    lines += [f"| {name} | {cells([quality(run[name]) for run in runs])} |" for name in AGES]
    return "\n".join(lines)


MEASURES = {"derived": gain_from_derived_columns, "staleness": cost_of_staleness}


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m testbed.retail", description=__doc__)
    parser.add_argument("measure", choices=MEASURES)
    parser.add_argument("log", type=Path, help="UCI's Online Retail, as Parquet or CSV")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args(words)
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    config = (EXAMPLES / "retail" / "headrace.toml").read_text()
    with (
        tempfile.TemporaryDirectory(prefix="headrace-retail-") as folder,
        Project(Path(folder), config) as project,
    ):
        project.run("init")
        project.run("import", arguments.log.resolve())
        project.run("derive", "--once")
        print(MEASURES[arguments.measure](project.config, arguments.seeds))


if __name__ == "__main__":
    unwind_on_sigterm()
    torch.set_num_threads(1)  # so that a seed gives the same weights on any machine of one kind
    main()
