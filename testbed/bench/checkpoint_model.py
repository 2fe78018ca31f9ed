"""The `checkpoints` part's DLRM, and the three programs that train and serve it."""

import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.optim.apply_optimizer_in_backward import _apply_optimizer_in_backward
from torch.nn.functional import binary_cross_entropy_with_logits
from torchrec import EmbeddingBagCollection
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.types import ShardingPlan
from torchrec.models.dlrm import DLRM
from torchrec.optim import RowWiseAdagrad
from torchrec.optim.optimizers import in_backward_optimizer_filter

import headrace
from headrace._checkpoints.catalog import Catalog
from headrace.torch import (
    Checkpoint,
    Checkpointer,
    Dataset,
    Follower,
    TorchRecBatch,
    embedding_configs,
    roll_back,
)
from testbed.bench.checkpoints import BACKFILL_ROWS, DIM

CPU = torch.device("cpu")
LIVE_INTERVAL = 0.5
POLL_SECONDS = 0.02


def make_dlrm(features: headrace.Loader | headrace.Transform, device: str) -> Any:
    tables = EmbeddingBagCollection(embedding_configs(features, DIM), device=torch.device(device))
    return DLRM(tables, len(features.dense_names), [512, 256, 64, DIM], [512, 256, 1])


class Trainer:
    """One rank, with row-wise Adagrad fused into the tables, and Adam for the rest."""

    def __init__(self, source: str, job: dict[str, Any]) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = dist.HashStore()  # type: ignore[attr-defined]
        dist.init_process_group("gloo", store=store, rank=0, world_size=1)
        self.loader = headrace.Loader(source, job)
        dlrm = make_dlrm(self.loader, "meta")
        tables = dlrm.sparse_arch.embedding_bag_collection
        _apply_optimizer_in_backward(RowWiseAdagrad, tables.parameters(), {"lr": 0.05})
        whole = dict.fromkeys(
            tables.embedding_bags, sharding_plan.table_wise(0, compute_kernel="fused")
        )
        plan = sharding_plan.construct_module_sharding_plan(
            tables, whole, local_size=1, device_type="cpu"
        )
        plans = ShardingPlan({"sparse_arch.embedding_bag_collection": plan})
        self.model = DistributedModelParallel(dlrm, device=CPU, plan=plans)
        dense = [
            weight for _, weight in in_backward_optimizer_filter(self.model.named_parameters())
        ]
        self.optimizer = torch.optim.Adam(dense)
        self._dataset, self._start = Dataset(self.loader), self.loader.state_dict()

    def checkpointer(self, folder: Path, **options: Any) -> Checkpointer:
        return Checkpointer(folder, self.loader, self.model, self.optimizer, **options)

    def steps(self) -> Iterator[TorchRecBatch]:
        """At the end of the rows, it starts again."""
        while True:
            for batch in self._dataset:
                self.optimizer.zero_grad()
                logits = self.model(batch.dense_features, batch.sparse_features).flatten()
                binary_cross_entropy_with_logits(logits, batch.labels).backward()  # type: ignore[no-untyped-call]
                self.optimizer.step()
                yield batch
            self.loader.load_state_dict(self._start)

    def run_for(self, seconds: float) -> tuple[int, float]:
        """The rows learnt, and the seconds that they took."""
        began, rows, steps = time.monotonic(), 0, self.steps()
        while time.monotonic() - began < seconds:
            rows += len(next(steps))
        return rows, time.monotonic() - began


def size_of(checkpoint: Checkpoint) -> int:
    return sum(file.stat().st_size for file in Path(checkpoint.path).iterdir())


def run_chain(trainer: Trainer, folder: Path, interval: float) -> dict[str, Any]:
    """Trains at full speed from one base until the next, saving at every interval."""
    checkpointer = trainer.checkpointer(
        folder, incremental=True, min_interval=interval, overhead=1, keep_last=10**6
    )
    steps, catalog = trainer.steps(), Catalog(folder)
    checkpointer.step(next(steps).cursor)
    checkpointer.save()
    began, rows, paused = time.monotonic(), 0, 0.0
    saved: list[Checkpoint] = []
    for batch in steps:
        rows, before = rows + len(batch), time.monotonic()
        checkpoint = checkpointer.step(batch.cursor)
        paused += time.monotonic() - before
        if checkpoint:
            # The one before it is durable by now.
            if saved and catalog.find(saved[-1].number).base > 1:
                break
            saved.append(checkpoint)
    seconds = time.monotonic() - began
    checkpointer.save()
    return {
        "rows": rows,
        "seconds": seconds,
        "paused": paused,
        "links": len(saved),
        "bytes": sum(map(size_of, saved)),
        "longest": saved[-1].number - 1,
    }


def backfill(source: str, job: dict[str, Any], scratch: str, interval: float) -> None:
    """Prints what saving and restoring cost. Training without checkpoints comes before and after."""
    trainer, linked, whole = Trainer(source, job), Path(scratch, "linked"), Path(scratch, "whole")
    trainer.run_for(interval)
    before = trainer.run_for(5 * interval)
    figures = run_chain(trainer, linked, interval)
    after = trainer.run_for(5 * interval)
    figures["plain_rate"] = (before[0] + after[0]) / (before[1] + after[1])

    full = trainer.checkpointer(whole)
    full.step(trainer.loader.state_dict())
    checkpoint = full.save()
    assert checkpoint is not None
    figures["full_bytes"] = size_of(checkpoint)
    roll_back(linked, figures["longest"])
    for name, folder in [("restore_chain", linked), ("restore_full", whole)] * 3:
        checkpointer, began = trainer.checkpointer(folder), time.monotonic()
        checkpointer.restore()
        figures[name] = min(time.monotonic() - began, figures.get(name, float("inf")))
    shutil.rmtree(whole)
    print(json.dumps(figures))


def train(source: str, job: dict[str, Any], folder: str) -> None:
    trainer = Trainer(source, job)
    checkpointer = trainer.checkpointer(
        Path(folder), incremental=True, min_interval=LIVE_INTERVAL, overhead=0.05, keep_hourly=0
    )
    checkpointer.restore()
    while trainer.loader.state_dict()["position"] < BACKFILL_ROWS - 1:
        next(trainer.loader)  # passes over what is left of the backfill
    print("ready", flush=True)
    for batch in trainer.steps():
        checkpointer.step(batch.cursor)


def serve(folder: str) -> None:
    """Prints when each checkpoint went live, and its last row."""
    follower = Follower(folder, make_dlrm(headrace.Transform.from_checkpoint(folder), "cpu"))
    follower.refresh()
    print("ready", flush=True)
    while True:
        if checkpoint := follower.refresh():
            print("served", time.monotonic(), checkpoint.position, flush=True)
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    torch.set_num_threads(1)
    programs: dict[str, Any] = {"backfill": backfill, "train": train, "serve": serve}
    programs[sys.argv[1]](*json.loads(sys.argv[2]))
