"""Loaders under PyTorch's DataLoader: the right rows or a clear refusal, never a hang or repeats."""

import numpy as np
import pytest
import torch
from numbered_table import CONFIG, JOB, NumberedTable, read
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import headrace
from testbed.project import Project

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
SIZE = 96


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("torch"), CONFIG) as project:
        project.run("init")
        yield NumberedTable(project).add(SIZE).config


class Holding(IterableDataset):
    def __init__(self, config):
        self.loader = headrace.Loader(config, JOB)

    def __iter__(self):
        return iter(self.loader)


class Opening(IterableDataset):
    def __init__(self, config, as_rank=False):
        self.config, self.as_rank = config, as_rank

    def __iter__(self):
        worker = get_worker_info()
        place = (worker.id, worker.num_workers) if self.as_rank else ()
        yield from headrace.Loader(self.config, {**JOB, "end": SIZE}, *place)


def through_workers(dataset, start_method):
    options = {"num_workers": 2, "multiprocessing_context": start_method, "timeout": 120}
    return read(DataLoader(dataset, batch_size=None, **options))


@pytest.mark.parametrize("dataset", [Holding, Opening])
def test_with_no_workers_every_row_comes_once(config, dataset):
    assert read(DataLoader(dataset(config), batch_size=None)) == list(range(SIZE))


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_that_would_repeat_rows_are_refused(config, start_method):
    held = Holding(config)
    for dataset in (held, Opening(config)):
        with pytest.raises(headrace.InvalidError, match="num_workers=0"):
            through_workers(dataset, start_method)
    assert read(held) == list(range(SIZE))


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_that_are_ranks_give_every_row_once(config, start_method):
    assert through_workers(Opening(config, as_rank=True), start_method) == list(range(SIZE))


def test_a_torchrec_batch_shares_the_arrays_and_keeps_its_cursor(config):
    batch = next(headrace.Loader(config, JOB))
    moved = batch.to_torchrec().to(torch.device("cpu"))
    assert np.shares_memory(moved.dense_features.numpy(), batch.dense)
    assert np.shares_memory(moved.sparse_features.values().numpy(), batch.values)
    assert moved.sparse_features["items"].lengths().tolist() == [i % 3 for i in range(16)]
    assert moved.labels.tolist() == [0, 1] * 8
    assert moved.cursor == batch.cursor


def test_a_lone_worker_under_torchrun_must_be_told_its_rank(config, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(headrace.InvalidError, match="num_workers=0"):
        read(DataLoader(Opening(config), batch_size=None, num_workers=1, timeout=120))
