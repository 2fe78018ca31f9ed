"""Batches on a device, by either path, against the CPU's. Only `Dataset` needs TorchRec."""

import pickle
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from device_batches import JOBS, assert_same_batch, requests_table

import headrace
from headrace._copier import BATCHES_SENT_AHEAD, Copier
from headrace._transfer import Transfer, find_device, tensor_of
from testbed.process import wait_for


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return requests_table(tmp_path_factory.mktemp("batches"))


@pytest.fixture
def transfers(monkeypatch):
    """The host's tensor in each copy to the device."""
    hosts, send = [], Transfer.send
    monkeypatch.setattr(Transfer, "send", lambda self, host: hosts.append(host) or send(self, host))
    return hosts


def copied(loader, copier):
    """What `Dataset` does with a Copier, up to TorchRec."""
    while True:
        copier.send_ahead()
        if (batch := next(loader, None)) is None:
            return
        copier.replace_buffer_of(batch)
        yield batch, copier.on_device(batch)


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_each_batch_is_one_transfer_of_the_same_bits(config, device, transfers, job):
    expected, loader = list(headrace.Loader(config, job)), headrace.Loader(config, job, threads=1)
    pairs = list(copied(loader, Copier(loader, find_device(device))))
    assert len(transfers) == len(pairs)
    for (on_host, on_device), plain in zip(pairs, expected, strict=True):
        assert on_device.labels.device == find_device(device)
        assert on_device.labels.untyped_storage().nbytes() == on_device.labels.nbytes
        assert_same_batch(on_host, plain)
        assert_same_batch(on_device, plain)
        assert on_device._count_ids() == plain._count_ids()


def test_a_large_batch_is_packed_in_pieces(make_project, device):
    columns = {f"x{n}": np.arange(9000, dtype=np.float32) + n / 16 for n in range(13)}
    project = make_project({"table": {"name": "t"}, "columns": dict.fromkeys(columns, "float32")})
    pq.write_table(pa.table(columns), project.folder / "rows.parquet")
    project.run("import", "rows.parquet")
    job = {"batch_size": 8192, "dense": [{"columns": list(columns)}]}
    loader = headrace.Loader(project.config, job)
    dense = torch.cat([b.dense for _, b in copied(loader, Copier(loader, find_device(device)))])
    np.testing.assert_array_equal(dense.cpu(), np.stack(list(columns.values()), axis=1))


def test_copies_begin_ahead_from_lent_buffers_and_move_no_cursor(config, device, transfers):
    job = {**JOBS["plain"], "batch_size": 4}
    expected, loader = list(headrace.Loader(config, job)), headrace.Loader(config, job, threads=1)
    copier, taken = Copier(loader, find_device(device)), 12
    for _ in range(2 * taken):
        loader._native.lend(Transfer(find_device(device)).buffer_to_lend(1 << 14))
    batches = copied(loader, copier)
    for _ in range(taken):
        next(batches)
    wait_for(lambda: copier.send_ahead() or len(transfers) > taken, "a copy to begin ahead")
    assert len(transfers) <= taken + BATCHES_SENT_AHEAD
    assert device == "cpu" or transfers[-1].is_pinned()
    assert loader.state_dict() == expected[taken - 1].cursor
    assert (loader.stats()["steps"], loader.stats()["rows"]) == (taken, 4 * taken)

    loader.load_state_dict(expected[2].cursor)
    for (_, batch), plain in zip(batches, expected[3:], strict=True):
        assert_same_batch(batch, plain)


def test_a_buffer_is_lent_for_each_that_is_used(config, device):
    """The loader's one thread makes four batches ahead, and starts with no buffer."""
    loader = headrace.Loader(config, {**JOBS["plain"], "batch_size": 4}, threads=1)
    buffers = [b._packed.buffer for b, _ in copied(loader, Copier(loader, find_device(device)))]
    lent = [buffer for buffer in buffers if isinstance(buffer.base, torch.Tensor)]
    assert len(lent) > len(buffers) / 2
    assert all(tensor_of(buffer).data_ptr() == buffer.ctypes.data for buffer in lent)


def test_a_buffer_that_is_too_small_is_left_untouched(config, device):
    loader = headrace.Loader(config, JOBS["plain"])
    copier, small = Copier(loader, find_device(device)), np.full(100, 7, np.uint8)
    loader._native.lend(small)
    assert_same_batch(next(copied(loader, copier))[1], next(headrace.Loader(config, JOBS["plain"])))
    assert (small == 7).all()
    with pytest.raises(headrace.InvalidError, match="contiguous"):
        loader._native.lend(small[::2])


@pytest.mark.parametrize("name", ["plain", "shared"])
def test_batches_assembled_before_the_copier_was_made_come_too(config, device, name):
    loader = headrace.Loader(config, JOBS[name])
    first, copier = next(loader), Copier(loader, find_device(device))
    assert_same_batch(copier.on_device(first), first)
    assert copier.on_device(first)._count_ids() == first._count_ids()


@pytest.mark.parametrize("name", ["plain", "shared", "all shared"])
def test_helpers_give_the_same_for_tensors_as_for_arrays(config, device, name):
    loader = headrace.Loader(config, JOBS[name])
    for arrays, tensors in copied(loader, Copier(loader, find_device(device))):
        assert len(tensors) == len(arrays)
        assert arrays.shared is None or tensors.shared.groups == arrays.shared.groups
        for same in (tensors, replace(tensors), pickle.loads(pickle.dumps(tensors))):
            assert_same_batch(same, arrays)
            assert_same_batch(same.expanded(), arrays.expanded())
            assert same.expanded()._count_ids() == arrays.expanded()._count_ids()


def test_a_gpu_that_is_not_there_is_refused_at_once():
    with pytest.raises(headrace.InvalidError, match=r"no GPU|the last GPU is"):
        find_device("cuda:99")
    with pytest.raises(headrace.InvalidError, match="is not a device"):
        find_device("gpu")
