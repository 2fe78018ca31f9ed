"""`Loader(device=...)` gives the CPU path's rows, order and cursors, in process and through workers."""

import gc
import itertools
import sys
import weakref

import pytest
import torch
from device_tables import assert_same, compare, make_table, read_all, shop_rows

import headrace
from headrace._device import launch
from headrace._device.outputs import Outputs
from testbed.process import wait_for

BLOCKS = [1300, 3, 500]
HASH = {"op": "hash", "buckets": 100_003}
JOB = {
    "batch_size": 1200,
    "labels": [{"columns": ["click"]}],
    "dense": [{"columns": ["price"], "ops": [{"op": "fill_null", "value": 1}, {"op": "log1p"}]}],
    "sparse": [{"columns": ["item", "basket"], "ops": [HASH]}],
    "passthrough": ["user"],
}
# For tests of when things happen, which need many steps but only one feature.
SMALL_JOB = {"batch_size": 300, "sparse": [{"columns": ["item"], "ops": [HASH]}]}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    blocks = itertools.starmap(shop_rows, enumerate(BLOCKS))
    with make_table(tmp_path_factory.mktemp("loader"), *blocks) as project:
        yield project


@pytest.fixture(scope="module")
def service(project):
    return project.start_readers(workers=2).url


@pytest.fixture
def launches(monkeypatch):
    """The grid of each launch that had rows to make."""
    grids, real = [], launch.launch

    def counted(grid, *arguments):
        grids.extend([grid] * any(output.numel() for output in arguments[3:11]))
        real(grid, *arguments)

    monkeypatch.setattr(launch, "launch", counted)
    return grids


@pytest.mark.parametrize(
    "choice",
    [
        {},
        {"filter": "price > 0.5", "shuffle_seed": 3},
        {"filter": "user % 20 = 0"},
        {"downsample": {"rate": 0.5}, "split": {"key": "user", "holdout": 0.2, "part": "train"}},
    ],
    ids=["all", "shuffled", "few", "sampled"],
)
def test_rows_are_chosen_and_ordered_as_on_the_cpu(project, device, choice):
    _, stats = compare(project.config, JOB | choice, device)
    assert set(stats["on_device"]) >= {"price", "item", "basket"}


def test_workers_send_what_the_device_finishes(service, device):
    _, stats = compare(service, JOB | {"shuffle_seed": 1, "filter": "user <> 7"}, device)
    assert set(stats["on_device"]) >= {"price", "item", "basket"}


@pytest.mark.parametrize("through_workers", [False, True], ids=["in process", "workers"])
def test_each_rank_gets_its_own_rows(project, service, device, through_workers):
    source = service if through_workers else project.config
    job = SMALL_JOB | {"shuffle_seed": 2, "end": sum(BLOCKS), "sparse": JOB["sparse"]}
    loaders = [headrace.Loader(source, job, rank, 3, device=device) for rank in range(3)]
    expected = [read_all(project.config, job, rank, 3)[0] for rank in range(3)]
    for step in zip(*loaders, *expected, strict=True):
        for batch, wanted in zip(step[:3], step[3:], strict=True):
            assert_same(batch, wanted, device)


def test_a_job_may_switch_paths_at_any_cursor(project, device):
    job = SMALL_JOB | {"batch_size": 400, "shuffle_seed": 9}
    expected, _, _ = read_all(project.config, job)
    with (
        headrace.Loader(project.config, job) as plain,
        headrace.Loader(project.config, job, device=device) as on_device,
    ):
        next(plain)
        on_device.load_state_dict(plain.state_dict())
        assert_same(next(on_device), expected[1], device)
        plain.load_state_dict(on_device.state_dict())
        assert next(plain).values.tolist() == expected[2].values.tolist()
        # Going back drops what was decoded ahead.
        on_device.load_state_dict(expected[0].cursor)
        for batch, wanted in zip(on_device, expected[1:], strict=True):
            assert_same(batch, wanted, device)


def test_what_the_device_cannot_compute_travels_with_the_rest(project, device):
    weighted = [{"op": "weights", "from": "dwell"}, {"op": "last", "n": 2}, HASH]
    job = {
        "start": BLOCKS[0],
        "dense": [
            {"name": "day", "columns": ["ts"], "ops": [{"op": "weekday"}, {"op": "one_hot"}]},
            {"columns": ["price"], "ops": [{"op": "log1p"}]},
        ],
        "sparse": [
            {"name": "pairs", "columns": ["basket"], "ops": [{"op": "ngram", "n": 2}, HASH]},
            {"columns": ["basket"], "ops": weighted},
            {"columns": ["item"], "ops": [HASH]},
        ],
        "shuffle_seed": 4,
    }
    _, stats = compare(project.config, job, device)
    assert {"price", "item"} <= set(stats["on_device"]) <= {"price", "item", "basket"}


def test_long_lists_that_rows_have_in_common_are_spread_over_programs(project, device, launches):
    ops = [{"op": "cross", "with": ["basket"]}, HASH]
    job = {"start": sum(BLOCKS[:2]), "sparse": [{"columns": ["history"], "ops": ops}]}
    assert compare(project.config, job, device)[1]["on_device"] == ["history"]
    assert max(shares for _, _, shares in launches) > 1


def test_shared_lists_come_once_for_each_group_and_replay(project, device):
    shared = {"columns": ["history"], "ops": [HASH], "shared": True}
    job = SMALL_JOB | {"batch_size": 1000, "sparse": [shared, *SMALL_JOB["sparse"]]}
    batches, _ = compare(project.config, job, device)
    assert 0 < batches[0].shared.groups < len(batches[0]) / 5
    expected, _, _ = read_all(project.config, job)
    assert_same(batches[0].expanded(), expected[0].expanded(), device)


def test_a_replay_follows_each_of_its_jobs(project, device):
    salted = SMALL_JOB | {"sparse": [{"columns": ["item"], "ops": [HASH | {"salt": 5}]}]}
    with headrace.Loader(project.config, SMALL_JOB) as first:
        cursor = next(first).cursor
    with headrace.Loader(project.config, salted) as second:
        second.load_state_dict(cursor, allow_feature_changes=True)
        next(second)
        second.mark("two-jobs")
    expected = list(headrace.Loader.replay(project.config, "two-jobs"))
    batches = list(headrace.Loader.replay(project.config, "two-jobs", device=device))
    assert len(batches) == len(expected) == 2
    for batch, wanted in zip(batches, expected, strict=True):
        assert_same(batch, wanted, device)


@pytest.mark.parametrize("kind", ["labels", "dense"])
def test_a_job_needs_no_sparse_features(project, device, kind):
    compare(project.config, {"start": BLOCKS[0], kind: JOB[kind]}, device)


def test_an_edit_of_one_batch_leaves_the_others_fit_for_autograd(project, device):
    job = {"batch_size": 250, "start": sum(BLOCKS[:2]), "dense": JOB["dense"]}
    first, second = headrace.Loader(project.config, job, device=device)
    weight = torch.ones(1, device=device, requires_grad=True)
    loss = (first.dense * weight).sum()
    second.dense.zero_()
    loss.backward()
    assert weight.grad.item() == pytest.approx(first.dense.sum().item())


def test_the_next_steps_are_decoded_before_they_are_asked_for(project, device, launches):
    with headrace.Loader(project.config, SMALL_JOB, device=device, device_memory=40_000) as loader:
        batch = next(loader)
        assert len(launches) == 2
        assert loader.state_dict() == batch.cursor
        assert loader.stats()["rows"] == len(batch)


def test_each_buffer_that_is_sent_is_replaced_by_one_that_the_device_can_read(project, device):
    job = SMALL_JOB | {"batch_size": 1000, "start": sum(BLOCKS[:2])}
    (expected,), _, _ = read_all(project.config, job)
    with headrace.Loader(project.config, job, device=device) as loader:
        start, buffers = loader.state_dict(), []
        for _ in range(3):
            loader.load_state_dict(start)
            assert_same(next(loader), expected, device)
            buffers.append(loader._decoder._decoded[0].handover.host.base)
    assert [torch.is_tensor(buffer) for buffer in buffers] == [False, True, True]
    assert device == "cpu" or buffers[-1].is_pinned()


def test_a_dropped_batch_is_not_overwritten_while_the_trainer_lags(project, device):
    """On a GPU the trainer's stream reads each batch long after the host has let go of it."""
    job = SMALL_JOB | {"batch_size": 150}
    expected, _, _ = read_all(project.config, job)
    copies = []
    for batch in headrace.Loader(project.config, job, device=device, device_memory=12_000):
        if batch.values.is_cuda:
            torch.cuda._sleep(20_000_000)
        copies.append(batch.values.clone())
    assert [ids.tolist() for ids in copies] == [batch.values.tolist() for batch in expected]


def test_a_small_budget_makes_fewer_steps_at_a_time(project, device, launches):
    expected, _, _ = read_all(project.config, SMALL_JOB)
    with pytest.raises(headrace.HeadraceError, match=r"needs [\d,]+ bytes.*Raise device_memory"):
        next(headrace.Loader(project.config, SMALL_JOB, device=device, device_memory="2KiB"))
    assert launches == []

    budget = 16_000
    with headrace.Loader(project.config, SMALL_JOB, device=device, device_memory=budget) as loader:
        for batch, wanted in zip(loader, expected, strict=True):
            assert_same(batch, wanted, device)
            assert 0 < loader.stats()["device_bytes"] <= budget
    assert len(launches) >= len(expected) - 1


def test_steps_that_the_device_has_yet_to_pass_count_against_the_budget(project, monkeypatch):
    class Lagging(torch.cpu.Event):
        """Fires only when the host waits for it."""

        def query(self):
            return False

        def synchronize(self):
            waits.append(self)

    job, budget, waits = SMALL_JOB | {"batch_size": 400}, 16_000, []
    expected, _, _ = read_all(project.config, job)
    monkeypatch.setattr(torch.cpu, "Event", Lagging)
    with headrace.Loader(project.config, job, device="cpu", device_memory=budget) as loader:
        for batch, wanted in zip(loader, expected, strict=True):
            assert_same(batch, wanted, "cpu")
            assert loader.stats()["device_bytes"] <= budget
    # These are too few steps for the host to wait for any other reason.
    assert len(waits) >= len(expected) - 3 > 0


def test_steps_decoded_during_an_evaluation_can_be_trained_on(project, device):
    job = {"batch_size": 250, "start": sum(BLOCKS[:2]), "dense": JOB["dense"]}
    with headrace.Loader(project.config, job, device=device) as loader:
        with torch.inference_mode():
            next(loader)
        dense = next(loader).dense
    weight = torch.ones(1, device=device, requires_grad=True)
    (dense * weight).sum().backward()
    assert weight.grad.item() == pytest.approx(dense.sum().item())


def test_a_full_device_is_a_clear_error_that_loses_no_step(project, device, monkeypatch):
    def refuse(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    expected, _, _ = read_all(project.config, SMALL_JOB)
    with headrace.Loader(project.config, SMALL_JOB, device=device) as loader:
        start = loader.state_dict()
        with monkeypatch.context() as full:
            full.setattr(Outputs, "empty", refuse)
            with pytest.raises(headrace.HeadraceError, match=r"has no room.*device_memory"):
                next(loader)
        assert loader.state_dict() == start
        assert_same(next(loader), expected[0], device)


def test_a_closed_loader_keeps_no_batch_and_a_batch_keeps_no_pages(project, device):
    with headrace.Loader(project.config, SMALL_JOB, device=device) as loader:
        batch = next(loader)
        pages = weakref.ref(loader._decoder._decoded[0].handover.host)
    wait_for(lambda: gc.collect() >= 0 and pages() is None, "the pages to be freed")
    ids = weakref.ref(batch.values)
    del batch
    assert ids() is None


def test_a_device_that_cannot_be_used_is_refused_before_the_source_is_opened(monkeypatch):
    def refused(message, **options):
        with pytest.raises(headrace.InvalidError, match=message):
            headrace.Loader("no-such-config.toml", JOB, **options)

    refused("finds no GPU|the last GPU is", device="cuda:99")
    refused("is not a device", device="gpu")
    refused('not on "meta"', device="meta")
    refused("is not a size", device="cpu", device_memory="plenty")
    refused("must be above 0", device="cpu", device_memory=0)
    refused('give device="cuda" too', device_memory="1GiB")
    monkeypatch.setitem(sys.modules, "triton", None)
    refused("needs Triton", device="cpu")
    monkeypatch.setitem(sys.modules, "torch", None)
    refused("needs PyTorch", device="cuda")
