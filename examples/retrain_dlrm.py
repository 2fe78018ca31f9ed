"""Keeps a sharded DLRM trained on a table: first on its past rows, then on new ones as they come.

    torchrun --standalone --nproc-per-node 2 examples/retrain_dlrm.py SOURCE job.toml checkpoints

Stop it in any way. Started again, with any number of ranks, it goes on from its last checkpoint.
`serve_dlrm.py` serves the checkpoints as they come.
"""

import argparse
import os
import tomllib
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.optim.apply_optimizer_in_backward import _apply_optimizer_in_backward
from torch.nn.functional import binary_cross_entropy_with_logits
from torchmetrics.functional.classification import binary_auroc
from torchrec import EmbeddingBagCollection
from torchrec.distributed import DistributedModelParallel, TrainPipelineSparseDist
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.models.dlrm import DLRM
from torchrec.optim import RowWiseAdagrad
from torchrec.optim.optimizers import in_backward_optimizer_filter

import headrace
from headrace.torch import Checkpoint, Checkpointer, Dataset, TorchRecBatch, embedding_configs

EMBEDDING_DIM = 16
# For a job that does not set these itself.
JOB_DEFAULTS = {"follow": True, "split": {"key": "_position", "holdout": 0.05, "part": "train"}}
# The holdout is taken from this many of the rows that lead up to the checkpoint.
EVALUATION_SPAN = 200_000


def weighted_loss(
    logits: torch.Tensor, labels: torch.Tensor, rows: torch.Tensor | None
) -> torch.Tensor:
    """A label that a row lacks is NaN, and counts for nothing."""
    weights = (~labels.isnan()).float().view(len(labels), -1)
    if rows is not None:
        weights = weights * rows[:, None]
    return binary_cross_entropy_with_logits(logits, labels.nan_to_num(), weights.view_as(labels))


torch.fx.wrap("weighted_loss")  # the pipeline traces the model, and cannot follow an `if`


class Ranker(torch.nn.Module):
    """A DLRM as a train pipeline wants it: a batch in, the loss and an output out."""

    def __init__(self, features: headrace.Loader | headrace.Transform, device: str = "cpu") -> None:
        super().__init__()
        tables = embedding_configs(features, EMBEDDING_DIM)
        # Sharded tables apply ids' weights in any case. Unsharded ones do only with `is_weighted`.
        embeddings = EmbeddingBagCollection(
            tables, is_weighted=any(features.weighted), device=torch.device(device)
        )
        over = [64, len(features.label_names)]
        self.dlrm = DLRM(embeddings, len(features.dense_names), [32, EMBEDDING_DIM], over)

    def forward(self, batch: TorchRecBatch) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self.dlrm(batch.dense_features, batch.sparse_features).view_as(batch.labels)
        loss = weighted_loss(logits, batch.labels, batch.sample_weights)
        return loss, logits.detach()


def build_sharded(
    loader: headrace.Loader, device: torch.device
) -> tuple[DistributedModelParallel, torch.optim.Optimizer]:
    """The model, with its tables spread over the ranks, and the optimiser of its other weights."""
    ranker = Ranker(loader, device="meta")
    embeddings = ranker.dlrm.sparse_arch.embedding_bag_collection
    _apply_optimizer_in_backward(RowWiseAdagrad, embeddings.parameters(), {"lr": 0.1})
    # Left free, the planner might replicate a small table at one world size and not at another,
    # and its optimiser's state would then have another form.
    sharded = ParameterConstraints(sharding_types=["table_wise"], compute_kernels=["fused"])
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    planner = EmbeddingShardingPlanner(
        Topology(dist.get_world_size(), device.type, local_world_size=local_ranks),
        constraints={table.name: sharded for table in embeddings.embedding_bag_configs()},
    )
    model = DistributedModelParallel(ranker, device=device, plan=planner.collective_plan(ranker))
    dense = [weight for _, weight in in_backward_optimizer_filter(model.named_parameters())]
    return model, torch.optim.Adam(dense, lr=0.005)


def read_holdout(
    source: str, job: dict[str, Any], last_position: int, device: torch.device
) -> list[TorchRecBatch]:
    only_for_training = {"shuffle_seed", "downsample", "freshness_sla", "max_idle"}
    holdout = {
        **{key: job[key] for key in job.keys() - only_for_training},
        "name": f"{job.get('name', 'job')}-holdout",
        "split": {**job["split"], "part": "holdout"},
        "follow": False,
        "end": last_position + 1,
    }

    def read_from(start: int | str) -> list[TorchRecBatch]:
        with headrace.Loader(source, {**holdout, "start": start}) as loader:
            return list(Dataset(loader, device=device))

    try:
        return read_from(max(0, last_position + 1 - EVALUATION_SPAN))
    except headrace.ExpiredError:
        return read_from("earliest")  # retention has left less than the span


def evaluate(model: torch.nn.Module, holdout: list[TorchRecBatch], names: list[str]) -> str:
    model.eval()
    with torch.no_grad():
        scored = [(model(batch)[1].cpu(), batch.labels.cpu()) for batch in holdout]
    model.train()
    by_rank = [scored] * dist.get_world_size()
    dist.all_gather_object(by_rank, scored)
    if not scored:
        return "no holdout rows yet"
    pairs = [pair for of_rank in by_rank for pair in of_rank]
    logits, labels = (torch.cat(parts).view(-1, len(names)) for parts in zip(*pairs, strict=True))
    results = map(describe, names, logits.T, labels.T)
    return f"holdout of {len(labels):,} rows: {';  '.join(results)}"


def describe(name: str, logits: torch.Tensor, labels: torch.Tensor) -> str:
    logits, labels = logits[~labels.isnan()], labels[~labels.isnan()]
    if not len(labels):
        return f"{name} has no labels"
    loss = binary_cross_entropy_with_logits(logits, labels)
    return f"{name} loss {loss:.4f}  AUC {binary_auroc(logits.sigmoid(), labels.long()):.4f}"


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def retrain(arguments: argparse.Namespace, device: torch.device) -> None:
    job = JOB_DEFAULTS | tomllib.loads(arguments.job.read_text())
    next_test = 0.0

    def report(saved: Checkpoint | None, is_last: bool = False) -> None:
        nonlocal next_test
        if saved is None or saved.position is None:
            return
        # By the checkpoint's time, which is the same on all ranks, since they test together.
        if saved.time.timestamp() < next_test and not is_last:
            return
        next_test = saved.time.timestamp() + arguments.test_interval
        # The pipeline rewires the model for its prefetching, and does so again at its next step.
        pipeline.detach()
        holdout = read_holdout(arguments.source, job, saved.position, device)
        result = evaluate(model, holdout, loader.label_names)
        say(f"checkpoint {saved.number}  step {saved.steps}  row {saved.position}  {result}")

    with headrace.Loader(arguments.source, job, idle_after=arguments.idle_after) as loader:
        model, optimizer = build_sharded(loader, device)
        checkpointer = Checkpointer(
            arguments.checkpoints,
            loader,
            model,
            optimizer,
            incremental=True,
            key=arguments.key,
            overhead=arguments.overhead,
            min_interval=arguments.min_interval,
        )
        if resumed := checkpointer.restore(strict=not arguments.features_changed):
            say(f"resumed from checkpoint {resumed.number}, after row {resumed.position}")
        dataset = Dataset(loader, device=device)
        pipeline = TrainPipelineSparseDist(model, optimizer, device)
        while True:
            saved = None
            for batch, _logits in dataset.through(pipeline):
                report(saved := checkpointer.step(batch.cursor))
            report(checkpointer.save() or saved, is_last=True)
            if not loader.idle:
                break


def main() -> None:
    parser = argparse.ArgumentParser(description="Keep a sharded DLRM trained on a Headrace job.")
    add = parser.add_argument
    add("source", help="a running service's address, or a config's path")
    add("job", type=Path, help="labels of 0 or 1, and dense and hashed sparse features")
    add("checkpoints", help="a folder or s3://bucket/prefix that all ranks share")
    add("--key", metavar="FILE", help="encrypt them under this key")
    add("--overhead", type=float, default=0.03, help="the share of time for saving")
    add("--min-interval", type=float, default=1, help="seconds between saves")
    add("--test-interval", type=float, default=60, help="seconds between tests on the holdout")
    add("--idle-after", type=float, default=10, help="quiet seconds before a save")
    add("--features-changed", action="store_true", help="keep what still fits of the checkpoint")
    arguments = parser.parse_args()

    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    else:
        device = torch.device("cpu")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    torch.manual_seed(0)
    retrain(arguments, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
