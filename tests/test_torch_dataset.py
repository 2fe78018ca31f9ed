"""`headrace.torch`'s batches and tables, under DataLoader and TorchRec's own train pipelines."""

from itertools import islice

import pyarrow as pa
import pytest
import torch
import torch.distributed as dist
from numbered_table import CONFIG, JOB, NumberedTable
from torch.utils.data import DataLoader
from torchrec import EmbeddingBagCollection, PoolingType
from torchrec.distributed import (
    DistributedModelParallel,
    TrainPipelineBase,
    TrainPipelineSparseDist,
)
from torchrec.models.dlrm import DLRM, DLRMTrain

import headrace
from headrace.torch import Checkpointer, Dataset, embedding_configs
from testbed.process import wait_for
from testbed.project import Project

CPU = torch.device("cpu")
SIZE = 100
HASHED = {**JOB, "sparse": [{"columns": ["id", "items"], "ops": [{"op": "hash", "buckets": 31}]}]}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("dataset"), CONFIG) as project:
        project.run("init")
        yield NumberedTable(project).add(60, SIZE - 60).config


@pytest.fixture(params=[TrainPipelineBase, TrainPipelineSparseDist])
def make_pipeline(request, monkeypatch):
    """TorchRec's stock DLRM, whose output is the loss, the logits and the labels."""

    def make(loader):
        is_sharded = request.param is TrainPipelineSparseDist
        device = torch.device("meta") if is_sharded else CPU
        tables = EmbeddingBagCollection(embedding_configs(loader, 4), device=device)
        model = DLRMTrain(DLRM(tables, 1, [4], [4, 1]))
        model = DistributedModelParallel(model, device=CPU) if is_sharded else model
        optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
        return request.param(model, optimizer, CPU), model, optimizer

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield make
    dist.destroy_process_group()


def positions(batches):
    return [position for batch in batches for position in batch.positions.tolist()]


def test_a_data_loader_gives_every_row_once(config):
    dataset = Dataset(headrace.Loader(config, JOB))
    first = positions(islice(dataset, 2))
    assert first + positions(DataLoader(dataset, batch_size=None)) == list(range(SIZE))


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_data_loader_workers_are_refused(config, start_method):
    dataset = Dataset(headrace.Loader(config, JOB))
    options = {"num_workers": 1, "multiprocessing_context": start_method, "timeout": 120}
    with pytest.raises(headrace.InvalidError, match="num_workers=0"):
        next(iter(DataLoader(dataset, batch_size=None, **options)))
    assert positions(dataset) == list(range(SIZE))


def test_tensors_go_to_the_device_and_the_rest_stays(config):
    batch = next(iter(Dataset(headrace.Loader(config, JOB), device="meta")))
    moved = [batch.dense_features, batch.sparse_features.values(), batch.labels, batch.label_mask]
    assert all(tensor.is_meta for tensor in moved)
    assert batch.positions.tolist() == list(range(16))
    assert batch.sparse_features.length_per_key_or_none() == [16, 15]


def test_a_pipeline_takes_the_batches_as_they_are(config, make_pipeline):
    loader = headrace.Loader(config, HASHED)
    (pipeline, *_), batches, labels = make_pipeline(loader), iter(Dataset(loader)), []
    with pytest.raises(StopIteration):
        while True:
            labels += pipeline.progress(batches)[2].tolist()
    assert labels == [position % 2 for position in range(SIZE)]


def test_a_checkpoint_is_of_the_batch_trained_on_and_not_the_one_fetched(
    config, make_pipeline, tmp_path
):
    job = {**HASHED, "labels": [{"name": "y", "expr": "id / 100"}]}
    trained = []
    for steps in (2, 3, None):
        loader = headrace.Loader(config, job)
        pipeline, model, optimizer = make_pipeline(loader)
        checkpointer = Checkpointer(tmp_path / "model", loader, model, optimizer)
        checkpointer.restore()
        for batch, (_, _, labels) in islice(Dataset(loader).through(pipeline), steps):
            assert (labels * 100).round().tolist() == batch.positions.tolist()
            trained += batch.positions.tolist()
            checkpointer.step(batch.cursor)
        assert checkpointer.save().position == trained[-1]
        assert steps is None or loader.state_dict()["position"] > trained[-1]
    assert trained == list(range(SIZE))


def test_batches_left_in_a_pipeline_are_not_passed_over(config, make_pipeline):
    loader = headrace.Loader(config, HASHED)
    dataset, (pipeline, *_) = Dataset(loader), make_pipeline(loader)
    first, _ = next(dataset.through(pipeline))
    with pytest.raises(headrace.InvalidError, match="would be skipped"):
        iter(dataset)
    rest = [batch for batch, _ in dataset.through(pipeline)]
    assert positions([first, *rest]) == list(range(SIZE))


def test_a_pipeline_is_emptied_when_the_stream_is_quiet_and_then_goes_on(
    make_project, make_pipeline
):
    table = NumberedTable(make_project(CONFIG))
    service = table.project.serve()
    with headrace.Loader(service.url, {**HASHED, "follow": True}, idle_after=0.1) as loader:
        dataset, (pipeline, *_), trained = Dataset(loader), make_pipeline(loader), []

        def catch_up():
            trained.extend(positions(batch for batch, _ in dataset.through(pipeline)))
            return len(trained) >= table.size

        for _ in range(2):
            table.send(service, 48)
            wait_for(catch_up, "the rows to be trained on")
    assert trained == list(range(96))


def test_echoes_fill_a_wait_and_never_move_the_cursor(make_project):
    table = NumberedTable(make_project(CONFIG)).add(16)
    service = table.project.serve()
    with headrace.Loader(service.url, {**JOB, "follow": True}) as loader:
        batches = iter(Dataset(loader, echo=2))
        first, *echoes = islice(batches, 3)
        assert [batch.echoed for batch in (first, *echoes)] == [False, True, True]
        assert positions(echoes) == 2 * list(range(16))
        assert all(echo.cursor == first.cursor == loader.state_dict() for echo in echoes)
        assert loader.stats()["rows"] == 16

        table.send(service, 16)
        second = next(batches)  # waits, having used up its echoes
        assert not second.echoed
        assert positions([second]) == list(range(16, 32))

        loader.load_state_dict(first.cursor)
        assert not next(batches).echoed


def test_a_batch_that_is_ready_comes_before_an_echo(config):
    batches = iter(Dataset(headrace.Loader(config, JOB), echo=10**9))
    assert positions(batch for batch in batches if not batch.echoed) == list(range(SIZE))


def test_bad_arguments_are_refused(config):
    loader = headrace.Loader(config, {**JOB, "end": SIZE}, rank=0, world_size=2)
    for arguments, message in [({"echo": 1}, "one rank"), ({"echo": -1}, "0 or more")]:
        with pytest.raises(headrace.InvalidError, match=message):
            Dataset(loader, **arguments)
    with pytest.raises(headrace.InvalidError, match="takes a Loader"):
        Dataset(config)


def transform(*sparse):
    names = ["user.id", "item", "history"]
    schema = pa.schema(zip(names, [pa.int64(), pa.int64(), pa.list_(pa.int64())], strict=True))
    return headrace.Transform({"sparse": list(sparse)}, schema)


def test_tables_follow_the_job_whatever_its_names():
    features = transform(
        {"columns": ["user.id"], "ops": [{"op": "modulo", "buckets": 7}]},
        {"columns": ["item", "history"], "table": "items", "ops": [{"op": "hash", "buckets": 11}]},
    )
    configs = embedding_configs(features, {"user.id": 4, "items": 8}, pooling=PoolingType.MEAN)
    assert [(c.feature_names, c.num_embeddings, c.embedding_dim) for c in configs] == [
        (["user.id"], 7, 4),
        (["item", "history"], 11, 8),
    ]
    batch = features(pa.table({"user.id": [13], "item": [5], "history": [[5, 5]]})).to_torchrec()
    embedded = EmbeddingBagCollection(configs)(batch.sparse_features)
    assert torch.equal(embedded["item"], embedded["history"])

    with pytest.raises(headrace.InvalidError, match=r"tables are \['items', 'user.id'\]"):
        embedding_configs(features, {"item": 8})
    with pytest.raises(headrace.InvalidError, match="`item` have no bound"):
        embedding_configs(transform({"columns": ["item"]}), 8)
