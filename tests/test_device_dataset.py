"""`Dataset` and `StaticBatch` on a device, by either path. TorchRec needs no GPU operators here."""

import io
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

import pytest
import torch
from device_batches import JOBS, CopyingDataset, assert_same_tensors, requests_table
from request_rows import BUCKETS
from torch.nn.functional import embedding_bag
from torchrec.distributed import TrainPipelineBase, TrainPipelineSparseDist

import headrace
from headrace._transfer import find_device
from headrace.torch import Dataset, StaticBatch

# The kernels are slow in Triton's interpreter.
FEW_STEPS = {"start": 150, "end": 260, "batch_size": 48}
ROOM = {"history": 60, "tags": 11}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return requests_table(tmp_path_factory.mktemp("dataset"))


@pytest.fixture(params=["copied", "transformed there"])
def open_dataset(request, config, device):
    def make(job, **options):
        if request.param == "copied":
            return CopyingDataset(headrace.Loader(config, job), device=device, **options)
        return Dataset(headrace.Loader(config, job, device=device), **options)

    return make


def on_the_cpu(config, job):
    return list(Dataset(headrace.Loader(config, job)))


@contextmanager
def no_waits_for(device):
    """On a GPU, anything that reads a tensor back raises."""
    set_mode = torch.cuda.set_sync_debug_mode if device != "cpu" else lambda _: None
    set_mode("error")
    try:
        yield
    finally:
        set_mode("default")


@pytest.mark.parametrize("name", JOBS)
def test_a_dataset_gives_the_cpu_paths_batches(config, device, open_dataset, name):
    job = JOBS[name] | FEW_STEPS
    dataset = open_dataset(job)
    for number, (batch, expected) in enumerate(zip(dataset, on_the_cpu(config, job), strict=True)):
        assert batch.labels.device == find_device(device)
        assert batch.positions.is_cpu
        assert dataset.loader.state_dict() == expected.cursor
        assert dataset.loader.stats()["steps"] == number + 1
        assert_same_tensors(batch, expected)
        torch.save(batch, file := io.BytesIO())
        saved = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        assert_same_tensors(saved.to("cpu"), expected)


@pytest.mark.parametrize("name", ["plain", "shared"])
def test_no_step_reads_a_tensor_back(device, open_dataset, name):
    batches = iter(open_dataset(JOBS[name] | FEW_STEPS))
    static = StaticBatch(next(batches), 48, ROOM)
    with no_waits_for(device):
        static.load(next(batches).to(device))


@pytest.mark.parametrize("name", ["plain", "shared"])
def test_nothing_reads_the_tensors_of_a_batch_that_knows_its_counts(config, name):
    """Tensors on the `meta` device have no values, so any read of them raises."""
    batch = next(headrace.Loader(config, JOBS[name]))

    def emptied(holder):
        arrays = ((field, getattr(holder, field)) for field in holder.__dataclass_fields__)
        wanted = ((f, a) for f, a in arrays if hasattr(a, "dtype") and f != "positions")
        return replace(holder, **{f: torch.from_numpy(a).to("meta") for f, a in wanted})

    empty = replace(emptied(batch), shared=batch.shared and emptied(batch.shared))
    with pytest.raises(NotImplementedError, match="meta"):
        empty.to_torchrec()
    empty._length_per_key, empty._shared_length_per_key = batch._count_ids()
    made = empty.to_torchrec()
    counts = batch.to_torchrec().sparse_features.length_per_key()
    assert made.sparse_features.length_per_key() == counts
    assert StaticBatch(made, 24, ROOM).sparse_features.values().is_meta


class Sums(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(1))

    def forward(self, batch):
        ids = batch.sparse_features
        return self.scale * batch.labels.sum(), (ids.values().sum(), batch.dense_features.clone())


class CpuStream(torch.cpu.Stream):
    device = torch.device("cpu")


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("on_host", [False, True])
def test_a_pipeline_trains_on_each_batch(config, device, open_dataset, in_place, on_host):
    job = JOBS["shared"] | FEW_STEPS
    dataset = Dataset(headrace.Loader(config, job)) if on_host else open_dataset(job)
    model = Sums().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    pipeline = TrainPipelineBase(
        model, optimizer, find_device(device), enable_inplace_copy_batch=in_place
    )
    if device == "cpu" and in_place:
        pipeline._memcpy_stream = CpuStream()  # or it would not pass `data_copy_stream`
    steps = dataset.through(pipeline)
    for (batch, (ids, dense)), expected in zip(steps, on_the_cpu(config, job), strict=True):
        assert_same_tensors(batch, expected)
        assert batch.labels.is_cpu or dataset.loader.device is not None
        assert ids.item() == expected.sparse_features.values().sum()
        assert torch.equal(dense.cpu(), expected.dense_features)


def test_a_resume_drops_what_was_made_ahead(config, open_dataset):
    job = JOBS["plain"] | FEW_STEPS
    dataset, expected = open_dataset(job), on_the_cpu(config, job)
    first, _ = islice(dataset, 2)
    dataset.loader.load_state_dict(first.cursor)
    for batch, plain in zip([first, *dataset], expected, strict=True):
        assert_same_tensors(batch, plain)


def test_an_echo_is_the_batch_before_it(config, open_dataset, monkeypatch):
    job = JOBS["plain"] | FEW_STEPS
    dataset = open_dataset(job, echo=1)
    monkeypatch.setattr(dataset.loader, "poll", lambda: None)  # as if the next were never ready
    batches = list(dataset)
    for first, echo, plain in zip(
        batches[::2], batches[1::2], on_the_cpu(config, job), strict=True
    ):
        assert (first.echoed, echo.echoed) == (False, True)
        assert_same_tensors(echo, plain)


def test_a_datasets_device_must_be_its_loaders(config, device):
    loader = headrace.Loader(config, JOBS["plain"] | FEW_STEPS, device=device)
    assert next(iter(Dataset(loader, device=device))).labels.device == find_device(device)
    with pytest.raises(headrace.InvalidError, match="leave out the Dataset's device"):
        Dataset(loader, device="meta")
    with pytest.raises(headrace.InvalidError, match=r"no GPU|the last GPU is"):
        Dataset(headrace.Loader(config, JOBS["plain"]), device="cuda:99")


def pooled_by_key(features, table):
    """With no operator of FBGEMM's, whose CPU build is all that a GPU host may have."""
    lengths = features.lengths()
    starts = lengths.cumsum(0) - lengths
    weights = features.weights_or_none()
    bags = embedding_bag(
        features.values().long(), table, starts, None, 2, False, "sum", False, weights
    )
    return dict(zip(features.keys(), bags.split(features.stride_per_key()), strict=True))


@pytest.mark.parametrize("name", ["plain", "shared", "sampled"])
def test_a_static_batch_gives_each_batchs_rows_at_one_address(config, device, name):
    """On a GPU, the outputs come from a CUDA graph that was captured once."""
    job, table = JOBS[name], torch.randint(8, (BUCKETS, 4)).float()
    batches = list(CopyingDataset(headrace.Loader(config, job), device=device))
    static, weights = StaticBatch(batches[0], 24, ROOM), table.to(device)
    features = static.sparse_features

    def forward():
        pooled = pooled_by_key(static.sparse_features, weights)
        return {key: static.per_row(key, bags) for key, bags in pooled.items()}

    outputs = forward()
    if device != "cpu":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            outputs = forward()
    assert len(batches[-1]) < 24
    for batch, plain in zip(batches, headrace.Loader(config, job), strict=True):
        static.load(batch)
        if device == "cpu":
            outputs = forward()
        else:
            graph.replay()
        expected, rows = plain.expanded().to_torchrec(), len(plain)
        for key, bags in pooled_by_key(expected.sparse_features, table).items():
            assert torch.equal(outputs[key][:rows].cpu(), bags)
            assert not outputs[key][rows:].any()
        for field in ("dense_features", "labels", "label_mask", "sample_weights"):
            if (tensor := getattr(expected, field)) is not None:
                assert torch.equal(getattr(static, field)[:rows].cpu(), tensor)
                assert not getattr(static, field)[rows:].any()

        # `features` was made before any of these loads.
        lengths = features.lengths().view(len(features.keys()), -1)
        assert lengths.sum(1).tolist() == features.length_per_key()
        assert torch.equal(features.offsets().diff(), features.lengths())
        spare = lengths[:, 24:]
        assert (spare.amax(1) - spare.amin(1)).max() <= 1


def test_a_batch_that_does_not_fit_is_refused_and_changes_nothing(config):
    small, large = (on_the_cpu(config, JOBS["plain"] | {"batch_size": n})[0] for n in (2, 24))
    static = StaticBatch(small, 24, {"history": 5})
    labels = static.labels.clone()
    with pytest.raises(headrace.InvalidError, match=r"ids of `history`.*room for 120"):
        static.load(large)
    assert torch.equal(static.labels, labels)
    for rows, room, message in [
        (23, ROOM, "24 rows, but there is room for 23"),
        (0, ROOM, "above 0"),
        (24, {"histories": 60}, r"names \['histories'\]"),
        (24, float("nan"), "above 0"),
        (24, 2**31, "32-bit"),
    ]:
        with pytest.raises(headrace.InvalidError, match=message):
            StaticBatch(large, rows, room)


class PassesLabelsOn(torch.nn.Module):
    def forward(self, batch):
        return None, batch.labels


def test_a_batch_taken_on_a_pipelines_stream_outlasts_a_slow_trainer(config, device):
    job = JOBS["plain"] | FEW_STEPS | {"batch_size": 10}
    dataset = Dataset(headrace.Loader(config, job, device=device, device_memory="64KiB"))
    pipeline = TrainPipelineSparseDist(PassesLabelsOn().eval(), None, find_device(device))
    seen = []
    for batch, _ in dataset.through(pipeline):
        if batch.labels.is_cuda:
            torch.cuda._sleep(20_000_000)
        seen.append(batch.sparse_features.values().clone())
    expected = [batch.sparse_features.values().tolist() for batch in on_the_cpu(config, job)]
    assert [ids.tolist() for ids in seen] == expected
