"""One of the ranks of `test_a_sharded_chain_restores_at_another_world_size_and_is_served`."""

import copy
import json
import shutil
import sys
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from numbered_table import JOB
from small_trainer import (
    AT_EVERY_STEP,
    WHEN_TOLD,
    assert_same,
    assert_same_tree,
    converted,
    manifest_of,
    saved_tensors,
    size_of,
)
from torch.distributed.optim.apply_optimizer_in_backward import _apply_optimizer_in_backward
from torchrec import (
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    EmbeddingCollection,
    EmbeddingConfig,
    KeyedJaggedTensor,
)
from torchrec.distributed import DistributedModelParallel, TrainPipelineSparseDist, sharding_plan
from torchrec.distributed.types import ShardingPlan
from torchrec.optim import RowWiseAdagrad
from torchrec.optim.optimizers import in_backward_optimizer_filter

import headrace
from headrace.torch import Checkpointer, Dataset, Follower, _tracker

ROWS = 4000
FEATURES = ["whole", "shared", "columns", "copied", "sequence"]
SHARDED_JOB = {
    **JOB,
    "batch_size": 8,
    "sparse": [
        {"name": name, "columns": ["id"], "ops": [{"op": "hash", "buckets": ROWS, "salt": salt}]}
        for salt, name in enumerate(FEATURES)
    ],
}


class Model(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        size = {"num_embeddings": ROWS, "embedding_dim": 8}
        served = {"whole": ["whole", "shared"], "columns": ["columns"], "copied": ["copied"]}
        bags = [EmbeddingBagConfig(name=k, feature_names=v, **size) for k, v in served.items()]
        self.bags = EmbeddingBagCollection(bags, device=torch.device(device))
        lists = [EmbeddingConfig(name="sequence", feature_names=["sequence"], **size)]
        self.lists = EmbeddingCollection(lists, device=torch.device(device))
        self.out = torch.nn.Linear(40, 1)

    def forward(self, batch):
        pooled = self.bags(batch.sparse_features).values()
        listed = self.lists(batch.sparse_features)["sequence"].values()
        guess = self.out(torch.cat([pooled, listed], dim=1)).flatten()
        return (guess - batch.labels).square().mean(), guess.detach()


def build(replicates=True):
    model, last = Model("meta"), dist.get_world_size() - 1
    fused = [model.bags.embedding_bags[name].weight for name in ("whole", "columns")]
    _apply_optimizer_in_backward(RowWiseAdagrad, fused, {"lr": 0.1, "weight_decay": 0.1})
    _apply_optimizer_in_backward(torch.optim.Adagrad, model.lists.parameters(), {"lr": 0.1})
    ways = {
        "bags": {
            "whole": sharding_plan.table_wise(rank=last, compute_kernel="fused"),
            "columns": sharding_plan.column_wise(ranks=[0, last], compute_kernel="fused"),
            "copied": sharding_plan.data_parallel()
            if replicates
            else sharding_plan.table_wise(0, compute_kernel="fused"),
        },
        "lists": {"sequence": sharding_plan.table_wise(rank=0, compute_kernel="fused")},
    }
    plan = {
        name: sharding_plan.construct_module_sharding_plan(
            getattr(model, name), tables, local_size=last + 1, device_type="cpu"
        )
        for name, tables in ways.items()
    }
    model = DistributedModelParallel(model, device=torch.device("cpu"), plan=ShardingPlan(plan))
    dense = [weight for _, weight in in_backward_optimizer_filter(model.named_parameters())]
    return model, torch.optim.Adagrad(dense, lr=0.1)


def main(config, folder):
    _tracker.Witness.agrees = lambda *_: True  # or it would hide a row that the tracking missed
    model, optimizer = build()
    loader = headrace.Loader(config, SHARDED_JOB)
    linked = Checkpointer(
        folder / "linked",
        loader,
        model,
        optimizer,
        incremental=True,
        keep_last=999,
        **AT_EVERY_STEP,
    )
    resumed = linked.restore()
    whole = folder / f"whole-{dist.get_world_size()}"
    full = Checkpointer(whole, loader, model, optimizer, **WHEN_TOLD)
    follower = Follower(folder / "linked", server := Model("cpu"))

    def compare(link, checkpoint):
        expected = saved_tensors(whole, checkpoint)
        assert_same(saved_tensors(folder / "linked", link), expected)
        assert follower.refresh() == link
        assert_same(
            dict(server.state_dict()), {k: expected[f"model.{k}"] for k in server.state_dict()}
        )

    if resumed:
        full.step(loader.state_dict())
        compare(resumed, full.save())
    dataset, pipeline = (
        Dataset(loader),
        TrainPipelineSparseDist(model, optimizer, torch.device("cpu")),
    )
    bases, links = set(), 0
    while len(bases) < 2 or links < 3:
        for batch, _ in islice(dataset.through(pipeline), 10):
            newest = linked.step(batch.cursor)
            full.step(batch.cursor)
        link, checkpoint = linked.save() or newest, full.save()
        compare(link, checkpoint)
        manifest = manifest_of(folder / "linked", link)
        bases.add(manifest.base)
        if manifest.base != link.number:
            assert manifest.link_bytes < size_of(checkpoint) / 8
            links += 1
        dist.barrier()
    compare_with_pytorch(checkpoint, model, optimizer, batch.cursor)
    outlive_the_job(config, folder / "linked", saved_tensors(whole, checkpoint))


def compare_with_pytorch(checkpoint, model, optimizer, cursor):
    """A whole checkpoint reads as one that `dcp.save` wrote, and loads into a sharded model."""
    optimizers = {"0": optimizer.state_dict(), "fused": model.fused_optimizer.state_dict()}
    state = {"model": model.state_dict(), "optimizers": optimizers, "cursor": json.dumps(cursor)}
    reference = checkpoint.path.parent.with_name(f"dcp-{dist.get_world_size()}")
    dcp.save(state, checkpoint_id=reference)
    expected = converted(reference)
    assert_same_tree(converted(checkpoint.path), expected)

    fresh = {"model": build()[0].state_dict()}
    dcp.load(fresh, checkpoint_id=checkpoint.path)
    dcp.save(fresh, checkpoint_id=reference / "loaded")
    assert_same_tree(converted(reference / "loaded")["model"], expected["model"])


def look_up_unevenly(config, folder):
    """The features of one lookup have batches of different sizes."""
    loader, (model, optimizer) = headrace.Loader(config, SHARDED_JOB), build(replicates=False)
    linked = Checkpointer(folder / "linked", loader, model, optimizer, incremental=True)
    full = Checkpointer(folder / "whole", loader, model, optimizer)
    sizes = [4, 1, 2, 4]
    for step, batch in enumerate(islice(loader, 2)):
        uneven = KeyedJaggedTensor(
            FEATURES[:4],
            torch.arange(11) * 301 + 10 * step + dist.get_rank(),
            lengths=torch.ones(11, dtype=torch.int32),
            stride_per_key_per_rank=[[size] for size in sizes],
            inverse_indices=(FEATURES[:4], torch.stack([torch.arange(4) % n for n in sizes])),
        )
        listed = model.module.lists(batch.to_torchrec().sparse_features)["sequence"]
        (model.module.bags(uneven).values().sum() + listed.values().sum()).backward()
        optimizer.step()
        linked.step(batch.cursor), full.step(batch.cursor)
        link, checkpoint = linked.save(), full.save()
    assert size_of(link) < size_of(checkpoint) / 8
    assert_same(saved_tensors(folder / "linked", link), saved_tensors(folder / "whole", checkpoint))


def outlive_the_job(config, folder, saved):
    """With another salt for one feature, only its table and that table's fused state start afresh."""
    job = copy.deepcopy(SHARDED_JOB)
    job["sparse"][-1]["ops"][0]["salt"] = 99
    loader, fork = headrace.Loader(config, job), folder.with_name(f"fork-{dist.get_world_size()}")
    if dist.get_rank() == 0:
        shutil.copytree(folder, fork)
    dist.barrier()
    checkpointer = Checkpointer(fork, loader, *build(), **WHEN_TOLD)
    checkpointer.restore(strict=False)
    assert list(checkpointer.report.reset) == ["lists.embeddings.sequence.weight"]
    assert not checkpointer.report.dropped
    checkpointer.step(next(loader).cursor)
    now = saved_tensors(fork, checkpointer.save())
    changed = [name for name in saved if not torch.equal(now[name], saved[name])]
    assert len(changed) == 2
    assert all("lists.embeddings.sequence.weight" in name for name in changed)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main(sys.argv[1], Path(sys.argv[2]))
    if dist.get_world_size() > 1:
        look_up_unevenly(sys.argv[1], Path(sys.argv[2], "uneven"))
    dist.destroy_process_group()
