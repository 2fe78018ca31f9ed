"""A whole checkpoint in a folder is also one of `torch.distributed.checkpoint`'s."""

import json
import pickle
from collections import defaultdict

import pytest
import torch
import torch.distributed.checkpoint as dcp
from numbered_table import CONFIG, NumberedTable
from small_trainer import Model, Trainer, assert_same, assert_same_tree, converted, size_of

import headrace
from headrace.torch import Follower, _parcels, create_key

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


class Varied(Model):
    def __init__(self):
        super().__init__()
        self.register_buffer("empty", torch.zeros(0, 3))
        self.register_buffer("count", torch.randint(1000, ()))
        self.register_buffer("flags", torch.rand(3) > 0.5)
        self.register_buffer("turned", torch.randn(3, 5).bfloat16().t())
        self.twin = self.out


class Notes:
    def __init__(self):
        self.state = {
            "sums": defaultdict(float, {3: torch.randn(2)}),
            "pair": (torch.randn(1), "text"),
            "history": [torch.randn(2), {"at": None}],
        }

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def adam(model):
    return torch.optim.Adam(model.parameters())


@pytest.fixture
def config(make_project):
    return NumberedTable(make_project(CONFIG)).add(16).config


def test_pytorch_and_a_follower_read_one_copy_of_the_tensors(config, tmp_path, monkeypatch):
    monkeypatch.setattr(_parcels, "FILE_BYTES", 100_000)  # so that the table spans files
    folder, notes = tmp_path / "model", Notes()
    trainer = Trainer(config, folder, Varied, adam, incremental=False, extra={"notes": notes})
    saved = trainer.save()
    state = {
        "model": trainer.model.state_dict(),
        "optimizers": {"0": trainer.optimizers[0].state_dict()},
        "extra": {"notes": notes.state},
        "cursor": json.dumps(trainer.loader.state_dict()),
    }
    dcp.save(state, checkpoint_id=tmp_path / "reference")
    assert_same_tree(converted(saved.path), converted(tmp_path / "reference"))
    assert size_of(saved) < 1.2 * 3 * trainer.model.items.weight.nbytes  # with Adam's two moments

    loaded = {"model": Varied().state_dict(), "cursor": ""}
    dcp.load(loaded, checkpoint_id=saved.path)
    assert_same(loaded["model"], state["model"])
    assert loaded["cursor"] == state["cursor"]

    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    monkeypatch.delattr(torch, "load")
    server = Varied()
    assert Follower(folder, server).refresh() == saved
    assert_same(server.state_dict(), state["model"])
    headrace.Transform.from_checkpoint(folder)


def test_an_encrypted_checkpoint_has_no_index_in_the_clear(config, tmp_path):
    create_key(key := tmp_path / "model.key")
    saved = Trainer(config, tmp_path / "model", Model, adam, incremental=False, key=key).save()
    assert not any(b"items.weight" in file.read_bytes() for file in saved.path.iterdir())
