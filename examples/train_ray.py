"""Trains a small click model under Ray Train, fed by workers that scale on the same Ray cluster.

headrace master &
python examples/train_ray.py headrace.toml http://127.0.0.1:7400 job.toml --storage runs

If a node is lost, Ray Train restarts the trainers from the last checkpoint. That holds the cursor
too, so the model learns every row once.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import ray.train
import torch
from ray.train.torch import TorchTrainer, get_device, prepare_model
from torch import nn

import headrace
import headrace.ray

EMBEDDING_DIM = 16


class ClickModel(nn.Module):
    """Pools each sparse feature's embeddings, and gives them to an MLP with the dense features."""

    def __init__(self, loader: headrace.Loader) -> None:
        super().__init__()
        if None in loader.buckets:
            raise ValueError("give every sparse feature of the job a `hash` op")
        self.bags = nn.ModuleList(
            nn.EmbeddingBag(size or 0, EMBEDDING_DIM, mode="sum") for size in loader.buckets
        )
        width = len(loader.dense_names) + EMBEDDING_DIM * len(loader.keys)
        self.top = nn.Sequential(
            nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, len(loader.label_names))
        )

    def forward(
        self, dense: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor, lengths: torch.Tensor
    ) -> Any:
        lengths = lengths.view(len(self.bags), len(dense)).long()
        sizes = lengths.sum(1).tolist()
        by_feature = zip(
            self.bags,
            torch.split(ids.long(), sizes),
            torch.split(weights, sizes),
            lengths,
            strict=True,
        )
        pooled = [
            bag(own, counts.cumsum(0) - counts, scale) for bag, own, scale, counts in by_feature
        ]
        return self.top(torch.cat([dense, *pooled], dim=1))


def report(metrics: dict[str, float], state: dict[str, Any]) -> None:
    """Every rank reports, and the first saves the state, which is the same on all."""
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = None
        if ray.train.get_context().get_world_rank() == 0:
            torch.save(state, Path(folder) / "state.pt")
            checkpoint = ray.train.Checkpoint.from_directory(folder)
        ray.train.report(metrics, checkpoint=checkpoint)


def train(settings: dict[str, Any]) -> None:
    # Ray Train has set up torch.distributed, from which the Loader takes its rank.
    with headrace.Loader(settings["master"], settings["job"]) as loader:
        model = prepare_model(ClickModel(loader))
        optimizer = torch.optim.Adagrad(model.parameters(), lr=0.05)
        totals = torch.zeros(2, dtype=torch.float64)  # rows, and their summed loss
        if checkpoint := ray.train.get_checkpoint():
            with checkpoint.as_directory() as folder:
                saved = torch.load(Path(folder) / "state.pt", map_location="cpu")
            model.load_state_dict(saved["model"])
            optimizer.load_state_dict(saved["optimizer"])
            loader.load_state_dict(saved["cursor"])
            totals = saved["totals"]
        unsaved = torch.zeros_like(totals, device=get_device())

        def save() -> None:
            torch.distributed.all_reduce(unsaved)
            totals.add_(unsaved.cpu())
            unsaved.zero_()
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            metrics = {"rows": int(totals[0]), "loss": float(totals[1] / totals[0].clamp(min=1))}
            report(metrics, {**state, "cursor": loader.state_dict(), "totals": totals})

        for step, batch in enumerate(map(headrace.Batch.expanded, loader), start=1):
            weights = (
                np.ones_like(batch.values, np.float32) if batch.weights is None else batch.weights
            )
            arrays = (batch.labels, batch.dense, batch.values, weights, batch.lengths)
            labels, *features = (torch.from_numpy(array).to(get_device()) for array in arrays)
            known = ~labels.isnan()  # a row may lack some of its labels
            logits = model(*features)[known]
            loss: Any = nn.functional.binary_cross_entropy_with_logits(logits, labels[known])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            unsaved[0] += len(batch)
            unsaved[1] += len(batch) * loss.detach()
            if step % settings["save_every"] == 0:
                save()
        save()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train under Ray Train, with workers on Ray.")
    parser.add_argument("config", help="headrace.toml, at this path on every node")
    parser.add_argument("master", help="the address of a running master")
    parser.add_argument("job", type=Path, help="labels of 0 or 1, and hashed sparse features")
    parser.add_argument("--storage", required=True, help="a folder or URI that all nodes share")
    parser.add_argument("--name", default="click-model", help="run again under it to resume")
    parser.add_argument("--trainers", type=int, default=2)
    parser.add_argument("--min-workers", type=int, default=1)
    parser.add_argument("--max-workers", type=int, default=8)
    parser.add_argument("--save-every", type=int, default=500, metavar="STEPS")
    arguments = parser.parse_args()

    ray.init()
    storage = arguments.storage
    trainer = TorchTrainer(
        train,
        train_loop_config={
            "master": arguments.master,
            "job": arguments.job.resolve(),
            "save_every": arguments.save_every,
        },
        scaling_config=ray.train.ScalingConfig(
            num_workers=arguments.trainers, placement_strategy="SPREAD"
        ),
        run_config=ray.train.RunConfig(
            name=arguments.name,
            storage_path=storage if "://" in storage else str(Path(storage).resolve()),
            failure_config=ray.train.FailureConfig(max_failures=3),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
        ),
    )
    with headrace.ray.Workers(
        arguments.config,
        arguments.master,
        min_workers=arguments.min_workers,
        max_workers=arguments.max_workers,
    ) as workers:
        workers.wait(arguments.min_workers)
        metrics = trainer.fit().metrics
    print(f"trained on {metrics['rows']:,} rows: loss {metrics['loss']:.4f}")


if __name__ == "__main__":
    main()
