"""A `torchrun` job: TorchRec's sharded DLRM, a pipeline that prefetches, and checkpoints.

The loader runs ahead of the model, so a checkpoint holds the cursor of the batch that was last
trained on, which comes back out of the model, and not the loader's own.
"""

import argparse
import json
import os
import signal
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.optim.apply_optimizer_in_backward import _apply_optimizer_in_backward
from torch.nn.functional import binary_cross_entropy_with_logits
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed import DistributedModelParallel, TrainPipelineSparseDist
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.models.dlrm import DLRM

import headrace

CPU = torch.device("cpu")
EMBEDDING_DIM = 8
LEARNING_RATE = 0.1
STEPS_A_CHECKPOINT = 5


class Step(torch.nn.Module):
    """A batch in; the loss and that batch's cursor out."""

    def __init__(self, dlrm: DLRM) -> None:
        super().__init__()
        self.dlrm = dlrm

    def forward(self, batch: Any) -> tuple[torch.Tensor, Any]:
        logits = self.dlrm(batch.dense_features, batch.sparse_features).flatten()
        return binary_cross_entropy_with_logits(logits, batch.labels.flatten()), batch.cursor


def build_model(loader: headrace.Loader) -> DistributedModelParallel:
    tables = [
        EmbeddingBagConfig(
            name=key, feature_names=[key], num_embeddings=buckets, embedding_dim=EMBEDDING_DIM
        )
        for key, buckets in zip(loader.keys, loader.buckets, strict=True)
    ]
    embeddings = EmbeddingBagCollection(tables, device=torch.device("meta"))
    _apply_optimizer_in_backward(torch.optim.SGD, embeddings.parameters(), {"lr": LEARNING_RATE})
    step = Step(DLRM(embeddings, len(loader.dense_names), [16, EMBEDDING_DIM], [16, 1]))
    planner = EmbeddingShardingPlanner(
        Topology(world_size=dist.get_world_size(), compute_device="cpu"),
        constraints={key: ParameterConstraints(["table_wise"], ["fused"]) for key in loader.keys},
    )
    return DistributedModelParallel(step, device=CPU, plan=planner.collective_plan(step))


def save(folder: Path, step: int, model: DistributedModelParallel, cursor: Any) -> None:
    """The file `latest` appears, or changes, only once the weights that it names are complete."""
    dcp.save(model.state_dict(), checkpoint_id=folder / f"step-{step}")  # type: ignore[attr-defined]
    if dist.get_rank() == 0:
        (folder / "next").write_text(json.dumps({"step": step, "cursor": cursor}))
        (folder / "next").replace(folder / "latest")
    dist.barrier()


def restore(folder: Path, model: DistributedModelParallel, loader: headrace.Loader) -> int:
    if not (folder / "latest").exists():
        return 0
    latest = json.loads((folder / "latest").read_text())
    weights = model.state_dict()
    dcp.load(weights, checkpoint_id=folder / f"step-{latest['step']}")  # type: ignore[attr-defined]
    model.load_state_dict(weights)
    loader.load_state_dict(latest["cursor"])
    return int(latest["step"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("job")
    parser.add_argument("checkpoints", type=Path)
    parser.add_argument("--kill-at", type=int, help="the last rank gets kill -9 after this step")
    arguments = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    with headrace.Loader(arguments.source, arguments.job) as loader:
        model = build_model(loader)
        dense = [weight for name, weight in model.named_parameters() if "sparse_arch" not in name]
        pipeline = TrainPipelineSparseDist(model, torch.optim.SGD(dense, lr=LEARNING_RATE), CPU)
        step = restore(arguments.checkpoints, model, loader)
        cursor = loader.state_dict()
        batches = (batch.to_torchrec() for batch in loader)
        while True:
            try:
                cursor = pipeline.progress(batches)
            except StopIteration:
                break
            step += 1
            if step % STEPS_A_CHECKPOINT == 0:
                save(arguments.checkpoints, step, model, cursor)
            if step == arguments.kill_at and dist.get_rank() == dist.get_world_size() - 1:
                print(f"loader ahead of the model: {loader.state_dict() != cursor}", flush=True)
                os.kill(os.getpid(), signal.SIGKILL)
        if step % STEPS_A_CHECKPOINT:
            save(arguments.checkpoints, step, model, cursor)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
