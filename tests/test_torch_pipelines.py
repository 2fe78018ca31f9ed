"""TorchRec's own collections and sharded pipelines, fed with batches that are already on a device."""

import pytest
import torch
import torch.distributed as dist
from device_batches import JOBS, CopyingDataset, assert_same_tensors, requests_table
from shared_lists_rank import Ranker
from torchrec import EmbeddingBagCollection
from torchrec.distributed import DistributedModelParallel, TrainPipelineSparseDist, sharding_plan
from torchrec.distributed.types import ShardingPlan

import headrace
from headrace.torch import Dataset, StaticBatch, embedding_configs

CPU = torch.device("cpu")
FEW_STEPS = {"start": 150, "end": 260, "batch_size": 40}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return requests_table(tmp_path_factory.mktemp("pipelines"))


@pytest.fixture
def process_group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def train(dataset, **options):
    torch.manual_seed(0)
    model, plan = Ranker(dataset.loader, "meta"), ShardingPlan({})
    for name, tables in [("bags", model.bags.embedding_bags), ("lists", model.lists.embeddings)]:
        ways = dict.fromkeys(tables, sharding_plan.table_wise(rank=0, compute_kernel="fused"))
        plan.plan[name] = sharding_plan.construct_module_sharding_plan(
            getattr(model, name), ways, local_size=1, device_type="cpu"
        )
    model = DistributedModelParallel(model, device=CPU, plan=plan)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    return list(dataset.through(TrainPipelineSparseDist(model, optimizer, CPU, **options)))


@pytest.mark.parametrize("name", ["plain", "all shared"])
def test_a_sharded_model_learns_the_same_by_every_path(config, process_group, name):
    job = JOBS[name] | FEW_STEPS
    expected = train(Dataset(headrace.Loader(config, job)))
    thrifty = {"enable_inplace_copy_batch": True, "free_features_storage_early": True}
    for steps in [
        train(CopyingDataset(headrace.Loader(config, job)), **thrifty),
        train(Dataset(headrace.Loader(config, job, device="cpu")), **thrifty),
    ]:
        for (batch, output), (plain, plain_output) in zip(steps, expected, strict=True):
            assert_same_tensors(batch, plain)
            torch.testing.assert_close(output, plain_output, rtol=0, atol=0)


def test_a_pipeline_that_frees_its_ids_frees_no_other_steps(config):
    job = JOBS["plain"] | FEW_STEPS
    batches = list(Dataset(headrace.Loader(config, job, device="cpu")))
    assert batches[0].to(CPU).sparse_features.clear_storage() > 0
    for batch, expected in zip(batches, Dataset(headrace.Loader(config, job)), strict=True):
        assert batch.sparse_features.values().untyped_storage().nbytes() > 0
        assert_same_tensors(batch, expected)


def test_a_copy_on_a_given_stream_is_the_same_batch_in_other_memory(config):
    batch = next(headrace.Loader(config, JOBS["shared"])).to_torchrec()
    moved = batch.to(CPU, non_blocking=True, data_copy_stream=torch.cpu.Stream())
    assert_same_tensors(moved, batch)
    assert moved.sparse_features.values().data_ptr() != batch.sparse_features.values().data_ptr()


@pytest.mark.parametrize("name", ["plain", "shared"])
def test_a_collection_pools_a_static_batch_as_it_does_the_batch(config, name):
    loader = headrace.Loader(config, JOBS[name])
    bags = EmbeddingBagCollection(embedding_configs(loader, 4), any(loader.weighted))
    batches = list(Dataset(loader))
    static = StaticBatch(batches[0], 24, {"history": 60, "tags": 11})
    for batch in batches:
        static.load(batch)
        pooled, expected = bags(static.sparse_features), bags(batch.sparse_features)
        for key in loader.keys:
            assert torch.equal(static.per_row(key, pooled[key])[: len(batch)], expected[key])
