"""Keeps a sharded DLRM trained on a table: first on its past rows, then on new ones as they come.

    torchrun --standalone --nproc-per-node 2 examples/retrain_dlrm.py SOURCE job.toml checkpoints

Stop it in any way. Started again, with any number of ranks, it goes on from its last checkpoint.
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


class Ranker(torch.nn.Module):
    """A DLRM as a train pipeline wants it: a batch in, the loss and an output out."""

    def __init__(self, features: headrace.Loader | headrace.Transform, device: str = "cpu") -> None:
        super().__init__()
        tables = embedding_configs(features, EMBEDDING_DIM)
        embeddings = EmbeddingBagCollection(tables, device=torch.device(device))
        self.dlrm = DLRM(embeddings, len(features.dense_names), [32, EMBEDDING_DIM], [64, 1])

    def forward(self, batch: TorchRecBatch) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self.dlrm(batch.dense_features, batch.sparse_features).flatten()
        loss = binary_cross_entropy_with_logits(logits, batch.labels, batch.sample_weights)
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


def evaluate(model: torch.nn.Module, holdout: list[TorchRecBatch]) -> str:
    model.eval()
    with torch.no_grad():
        scored = [(model(batch)[1].cpu(), batch.labels.cpu()) for batch in holdout]
    model.train()
    by_rank = [scored] * dist.get_world_size()
    dist.all_gather_object(by_rank, scored)
    if not scored:
        return "no holdout rows yet"
    pairs = [pair for of_rank in by_rank for pair in of_rank]
    logits, labels = (torch.cat(parts) for parts in zip(*pairs, strict=True))
    loss = binary_cross_entropy_with_logits(logits, labels)
    auc = binary_auroc(logits.sigmoid(), labels.long())
    return f"holdout of {len(labels):,} rows: loss {loss:.4f}  AUC {auc:.4f}"


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def retrain(arguments: argparse.Namespace, device: torch.device) -> None:
    job = JOB_DEFAULTS | tomllib.loads(arguments.job.read_text())

    def report(saved: Checkpoint | None) -> None:
        if saved is None or saved.position is None:
            return
        # The pipeline rewires the model for its prefetching, and does so again at its next step.
        pipeline.detach()
        result = evaluate(model, read_holdout(arguments.source, job, saved.position, device))
        say(f"checkpoint {saved.number}  step {saved.steps}  row {saved.position}  {result}")

    with headrace.Loader(arguments.source, job, idle_after=arguments.idle_after) as loader:
        model, optimizer = build_sharded(loader, device)
        checkpointer = Checkpointer(
            arguments.checkpoints,
            loader,
            model,
            optimizer,
            overhead=arguments.overhead,
            min_interval=arguments.min_interval,
        )
        if resumed := checkpointer.restore():
            say(f"resumed from checkpoint {resumed.number}, after row {resumed.position}")
        dataset = Dataset(loader, device=device)
        pipeline = TrainPipelineSparseDist(model, optimizer, device)
        while True:
            for batch, _logits in dataset.through(pipeline):
                report(checkpointer.step(batch.cursor))
            report(checkpointer.save())
            if not loader.idle:
                break


def main() -> None:
    parser = argparse.ArgumentParser(description="Keep a sharded DLRM trained on a Headrace job.")
    parser.add_argument("source", help="a running service's address, or a config's path")
    parser.add_argument("job", type=Path, help="one label, and dense and hashed sparse features")
    parser.add_argument("checkpoints", type=Path, help="a folder that all ranks share")
    parser.add_argument("--overhead", type=float, default=0.03, help="the share of time for saving")
    parser.add_argument("--min-interval", type=float, default=60, help="seconds between saves")
    parser.add_argument("--idle-after", type=float, default=10, help="quiet seconds before a save")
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
