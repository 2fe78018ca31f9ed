"""A small model with embedding tables, its training loop, and ways to look at its checkpoints."""

import copy
import tempfile
from itertools import islice
from pathlib import Path

import torch
from numbered_table import JOB
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import headrace
from headrace._checkpoints.catalog import Catalog
from headrace.torch import Checkpointer
from headrace.torch._saved import Chain
from headrace.torch._shards import copy_into, dtype_named, shards_of

SIZE = 4000
ROWS = 5000
SMALL_STEPS = {**JOB, "batch_size": 8}
WHEN_TOLD = {"min_interval": float("inf")}
AT_EVERY_STEP = {"min_interval": 0, "overhead": 1}


class Model(torch.nn.Module):
    def __init__(self, rows=ROWS, **options):
        super().__init__()
        self.items = torch.nn.Embedding(rows, 8, **options)
        self.out = torch.nn.Linear(8, 1)

    def forward(self, ids):
        return self.out(self.items(ids))


def adagrad(model):
    return torch.optim.Adagrad(model.parameters(), lr=0.1)


def ids_of(batch):
    return torch.from_numpy(batch.positions * 37 % ROWS)


class Trainer:
    """Restored from `folder`, if that has a checkpoint. It saves only when told, by default."""

    def __init__(
        self, source, folder, model=None, optimizer=adagrad, job=SMALL_STEPS, seed=0, **options
    ):
        torch.manual_seed(seed)
        self.model = model() if model else Model(sparse=True)
        self.loader = headrace.Loader(source, job)
        made = optimizer(self.model)
        self.optimizers = made if isinstance(made, list) else [made]
        options = {"incremental": True, "keep_last": 1000, **WHEN_TOLD, **options}
        self.checkpointer = Checkpointer(folder, self.loader, self.model, made, **options)
        self.restored = self.checkpointer.restore()

    def loss(self, batch):
        return (self.model(ids_of(batch)) - torch.from_numpy(batch.labels)).square().mean()

    def learn(self, batch):
        self.model.zero_grad()
        self.loss(batch).backward()
        for optimizer in self.optimizers:
            optimizer.step()

    def train(self, steps=1):
        for batch in islice(self.loader, steps):
            self.learn(batch)
            self.last = self.checkpointer.step(batch.cursor)
        return self

    def save(self, steps=1):
        return self.train(steps).checkpointer.save()

    def state(self):
        slots = [optimizer.state_dict()["state"] for optimizer in self.optimizers]
        return copy.deepcopy([self.model.state_dict(), slots])


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def size_of(checkpoint):
    return sum(file.stat().st_size for file in Path(checkpoint.path).iterdir())


def converted(path):
    """The nested state that PyTorch's own converter finds there."""
    with tempfile.TemporaryDirectory() as scratch:
        dcp_to_torch_save(path, Path(scratch, "state.pt"))
        return torch.load(Path(scratch, "state.pt"), weights_only=False)


def assert_same_tree(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_same_tree(actual[key], expected[key])
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_tree(*pair)
    elif isinstance(expected, torch.Tensor):
        assert_same(actual, expected)
    else:
        assert actual == expected


def manifest_of(folder, checkpoint):
    return Catalog(folder).find(checkpoint.number)


def saved_tensors(folder, checkpoint):
    """Every tensor of a checkpoint, whole, by name."""
    catalog = Catalog(folder)
    chain = Chain(catalog, catalog.chain(catalog.find(checkpoint.number)))
    tensors = {
        name: torch.zeros(spec.shape, dtype=dtype_named(spec.dtype))
        for name, spec in chain.tensors.items()
    }
    targets = {name: shards_of(tensor) for name, tensor in tensors.items()}
    for block in chain.blocks(targets):
        copy_into(targets[block.name][0], block)
    return tensors
