"""Incremental checkpoints in one process: exact whatever the loop does, small, and safe to crash."""

import copy
import os
import pickle
import shutil
import threading
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from numbered_table import CONFIG, NumberedTable, read
from small_trainer import (
    AT_EVERY_STEP,
    ROWS,
    SIZE,
    Model,
    Trainer,
    adagrad,
    assert_same,
    ids_of,
    manifest_of,
    saved_tensors,
    size_of,
)
from torch.distributed.optim.apply_optimizer_in_backward import _apply_optimizer_in_backward
from torch.optim import SGD, Adagrad, Adam, AdamW, SparseAdam

import headrace
from headrace._checkpoints.folder import Folder
from headrace.torch import _chores, _parcels, _tracker, list_checkpoints, load_model, roll_back
from headrace.torch._pace import Pace
from testbed.project import Project

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")
TABLE_BYTES = ROWS * 8 * 4


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("incremental"), CONFIG) as project:
        project.run("init")
        yield NumberedTable(project).add(SIZE).config


@pytest.fixture
def unwitnessed(monkeypatch):
    """Comparing small tables with a copy would hide a row that the tracking missed."""
    monkeypatch.setattr(_tracker.Witness, "agrees", lambda *_: True)


def on_all(kind, **options):
    return lambda model: kind(model.parameters(), lr=0.1, **options)


def sparse_adam(model):
    return [SparseAdam(model.items.parameters()), Adam(model.out.parameters())]


def keyed(model):
    from torchrec.optim import CombinedOptimizer, KeyedOptimizerWrapper, RowWiseAdagrad

    tables = KeyedOptimizerWrapper({"items": model.items.weight}, RowWiseAdagrad)
    return CombinedOptimizer(
        [tables, KeyedOptimizerWrapper(dict(model.out.named_parameters()), Adam)]
    )


class Bags(Model):
    def __init__(self, **options):
        super().__init__()
        self.items = torch.nn.EmbeddingBag(ROWS, 8, **options)

    def forward(self, ids):
        return self.out(self.items(input=torch.stack([ids, ids // 2], dim=1)))


class Shared(Model):
    """Two modules have one weight, and a third use goes around both."""

    def __init__(self):
        super().__init__()
        self.again = torch.nn.Embedding(ROWS, 8)
        self.again.weight = self.items.weight

    def forward(self, ids):
        return self.out(self.items(ids) + self.again(ids // 3) * self.items.weight[ids // 7])


class Accumulating(Trainer):
    """A gradient outlives the checkpoint that follows its forward pass."""

    def learn(self, batch):
        self.loss(batch).backward()
        if self.checkpointer.steps % 3 == 2:
            self.optimizers[0].step()
            self.model.zero_grad()


class Evaluating(Trainer):
    def learn(self, batch):
        super().learn(batch)
        with torch.no_grad():
            self.model(ROWS - 1 - ids_of(batch))


class WithClosure(Trainer):
    def learn(self, batch):
        self.model.zero_grad()
        self.optimizers[0].step(lambda: self.loss(batch).backward())


class Fused(Model):
    """Two tables that the backward pass updates, and an id that is out of range."""

    def __init__(self):
        from torchrec import EmbeddingBagConfig
        from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

        super().__init__()
        size = {"num_embeddings": ROWS, "embedding_dim": 4}
        tables = [EmbeddingBagConfig(name=name, feature_names=[name], **size) for name in "ab"]
        self.items = FusedEmbeddingBagCollection(tables, Adagrad, {"lr": 0.1})

    def forward(self, ids):
        from torchrec import KeyedJaggedTensor

        values = torch.cat([ids, ids[1:] // 2, torch.tensor([ROWS + 9])])
        lengths = torch.ones(len(values), dtype=torch.int32)
        return self.out(self.items(KeyedJaggedTensor(["a", "b"], values, lengths=lengths)).values())


class LookingAhead(Trainer):
    """Looks each batch up one step before it updates its rows, as some pipelines do."""

    ahead = None

    def learn(self, batch):
        if self.ahead is not None:
            self.ahead.backward()
        self.ahead = self.loss(batch)


class InBackward(Trainer):
    """The table is not sharded, and has an optimiser that the Checkpointer is not given."""

    @staticmethod
    def dense_optimizer(model):
        _apply_optimizer_in_backward(Adagrad, model.items.parameters(), {"lr": 0.1})
        return SGD(model.out.parameters())

    def state(self):
        (hidden,) = self.model.items.weight._in_backward_optimizers
        return [*super().state(), copy.deepcopy(hidden.state_dict()["state"])]


def clearing_its_gradients(model):
    optimizer = adagrad(model)
    optimizer.register_step_post_hook(lambda *_: optimizer.zero_grad())
    return optimizer


SPARSE = partial(Model, sparse=True)
BY_ROW = {
    "sparse SGD": (Trainer, SPARSE, on_all(SGD)),
    "sparse Adagrad": (Trainer, SPARSE, adagrad),
    "SparseAdam": (Trainer, SPARSE, sparse_adam),
    "dense SGD": (Trainer, Model, on_all(SGD, foreach=True)),
    "dense Adagrad": (Trainer, Model, on_all(Adagrad, initial_accumulator_value=0.1)),
    "TorchRec's wrappers": (Trainer, Model, keyed),
    "bags": (Trainer, partial(Bags, sparse=True), adagrad),
    "padding": (Trainer, partial(Model, padding_idx=37), adagrad),
    "shared": (Trainer, Shared, adagrad),
    "accumulation": (Accumulating, SPARSE, adagrad),
    "closure": (WithClosure, SPARSE, on_all(SGD)),
    "in backward": (InBackward, SPARSE, InBackward.dense_optimizer),
    "the user's hook": (Trainer, SPARSE, clearing_its_gradients),
    "fused": (Evaluating, Fused, lambda model: SGD(model.out.parameters())),
    "max_norm": (Evaluating, partial(Model, max_norm=0.5), adagrad),
    "max_norm of bags": (Evaluating, partial(Bags, max_norm=0.5), adagrad),
}
WHOLE = {
    "Adam may move": (Model, on_all(Adam)),
    "AdamW may move": (Model, on_all(AdamW)),
    "SGD with momentum": (SPARSE, on_all(SGD, momentum=0.9)),
    "SGD with weight_decay": (Model, on_all(SGD, weight_decay=0.1)),
    "Adagrad with weight_decay": (Model, on_all(Adagrad, weight_decay=0.1)),
    "no optimiser": (Model, lambda model: SGD(model.out.parameters())),
}


@pytest.mark.parametrize("case", BY_ROW)
def test_links_hold_few_rows_and_restore_every_bit(config, tmp_path, caplog, unwitnessed, case):
    kind, *parts = BY_ROW[case]
    trainer = kind(config, tmp_path / "model", *parts)
    trainer.save(3)
    for _ in range(6):
        link = trainer.save()
        assert size_of(link) < TABLE_BYTES / 10
        restored = kind(config, tmp_path / "model", *parts, seed=1)
        assert restored.restored == link
        assert_same(restored.state(), trainer.state())
    assert "whole" not in caplog.text
    # The restored trainer adds to the same chain, and learns what the first would have.
    assert size_of(restored.save(3)) < TABLE_BYTES / 10
    assert_same(kind(config, tmp_path / "model", *parts, seed=2).state(), trainer.train(3).state())


@pytest.mark.parametrize("reason", WHOLE)
def test_a_table_whose_other_rows_move_is_saved_whole(
    config, tmp_path, caplog, unwitnessed, reason
):
    trainer = Trainer(config, tmp_path / "model", *WHOLE[reason])
    assert all(size_of(trainer.save()) > TABLE_BYTES for _ in range(4))
    assert caplog.text.count("saving items.weight whole") == caplog.text.count(reason) == 1
    restored = Trainer(config, tmp_path / "model", *WHOLE[reason], seed=1)
    assert_same(restored.state(), trainer.state())
    assert_same(restored.train(2).state(), trainer.train(2).state())


def test_a_fused_update_may_come_after_the_checkpoint_that_follows_its_lookup(
    config, tmp_path, unwitnessed
):
    trainer = LookingAhead(config, tmp_path / "model", Fused, lambda _: [])
    trainer.save(2)
    assert all(size_of(trainer.save()) < TABLE_BYTES / 10 for _ in range(3))
    assert_same(
        Trainer(config, tmp_path / "model", Fused, lambda _: [], seed=1).state(), trainer.state()
    )


def counted_edit(trainer):
    with torch.no_grad():
        trainer.model.items.weight[4321] = 7


def replaced_slots(trainer):
    state = copy.deepcopy(trainer.optimizers[0].state_dict())
    state["state"][0]["sum"][4321] = 7
    trainer.optimizers[0].load_state_dict(state)


@pytest.mark.parametrize(
    ("edit", "compared_bytes"),
    [
        (counted_edit, 0),
        (replaced_slots, 0),
        (lambda trainer: trainer.optimizers[0].state[trainer.model.items.weight]["sum"].zero_(), 0),
        (lambda trainer: trainer.model.items.weight.data.mul_(0.99), 0),
        (lambda trainer: trainer.model.items.weight.data[4321].fill_(7), 1 << 20),
    ],
)
def test_a_change_from_outside_the_optimiser_is_kept(
    config, tmp_path, monkeypatch, edit, compared_bytes
):
    monkeypatch.setattr(_tracker, "_COMPARED_BYTES", compared_bytes)
    trainer = Trainer(config, tmp_path / "model")
    trainer.save()
    edit(trainer.train())
    trainer.save()
    trainer.save()
    assert size_of(trainer.save()) < TABLE_BYTES / 10
    assert_same(Trainer(config, tmp_path / "model", seed=1).state(), trainer.state())


def test_a_change_to_a_fused_table_is_kept(config, tmp_path, unwitnessed):
    trainer = Trainer(config, tmp_path / "model", Fused, lambda _: [])
    trainer.save()
    with torch.no_grad():
        trainer.model.items.embedding_bags["b"].weight[4321] = 7
    trainer.train()
    trainer.save()
    restored = Trainer(config, tmp_path / "model", Fused, lambda _: [], seed=1)
    assert_same(restored.state(), trainer.state())


def test_a_tracked_model_can_be_copied_and_pickled(config, tmp_path):
    trainer = Trainer(config, tmp_path / "model", partial(Model, max_norm=0.5))
    trainer.save()
    for twin in (copy.deepcopy(trainer.model), pickle.loads(pickle.dumps(trainer.model))):
        twin(torch.arange(ROWS))
    assert size_of(trainer.save()) < TABLE_BYTES / 10


def test_a_chain_gives_the_bits_of_a_full_checkpoint_across_many_files(
    config, tmp_path, monkeypatch
):
    monkeypatch.setattr(_parcels, "FILE_BYTES", 4096)
    linked = Trainer(config, tmp_path / "linked")
    full = Trainer(config, tmp_path / "full", incremental=False)
    for steps in (1, 30, 30):
        link, whole = linked.save(steps), full.save(steps)
    assert len(os.listdir(link.path)) > 6
    assert_same(saved_tensors(tmp_path / "linked", link), saved_tensors(tmp_path / "full", whole))


class Held:
    """Holds back the writing of the files whose names begin with `prefix`."""

    def __init__(self, monkeypatch, prefix):
        self.is_open, self.is_reached, write = threading.Event(), threading.Event(), Folder.write

        def held(folder, id, name, data):
            if name.startswith(prefix):
                self.is_reached.set()
                assert self.is_open.wait(60)
            write(folder, id, name, data)

        monkeypatch.setattr(Folder, "write", held)


def test_training_goes_on_while_a_snapshot_is_written(config, tmp_path, monkeypatch):
    held = Held(monkeypatch, "link")
    trainer = Trainer(config, tmp_path / "model", **AT_EVERY_STEP)
    first, then = trainer.train().last, trainer.state()
    assert trainer.train(5).last is None
    assert list_checkpoints(tmp_path / "model") == []
    held.is_open.set()
    last = trainer.checkpointer.save()
    assert list_checkpoints(tmp_path / "model") == [first, last]
    for saved in (first, last):
        assert read(headrace.Loader.replay(config, saved.mark)) == [*range(8 * saved.steps)]
    roll_back(tmp_path / "model", first.number)
    assert_same(Trainer(config, tmp_path / "model", seed=1).state(), then)


@pytest.mark.parametrize("rows", ["by row", "whole"])
def test_steps_mark_once_a_minute_and_save_and_restore_always(config, tmp_path, monkeypatch, rows):
    def marked():
        numbers = []
        for saved in checkpoints:
            with suppress(headrace.HeadraceError):
                headrace.Loader.replay(config, saved.mark).close()
                numbers.append(saved.number)
        return numbers

    # Under dense Adam every checkpoint is a base.
    parts = (
        {} if rows == "by row" else {"model": Model, "optimizer": lambda m: Adam(m.parameters())}
    )
    start = partial(Trainer, config, tmp_path / "model", name=f"paced-{rows[:2]}", **parts)
    monkeypatch.setattr(_chores, "time", SimpleNamespace(monotonic=lambda: 25 * len(checkpoints)))
    monkeypatch.setattr(Pace, "is_due", lambda *_: True)
    trainer, checkpoints = start(), []
    for _ in range(6):
        trainer.train()
        trainer.checkpointer._saver.settle()
        trainer.checkpointer._chores.forget()  # which waits for the mark, if one is due
        checkpoints.append(trainer.last)
    assert marked() == [1, 4]
    assert trainer.checkpointer.save() is None
    assert marked() == [1, 4, 6]

    roll_back(tmp_path / "model", 3)
    restored = start().restored
    assert marked() == [1, 3, 4, 6]
    assert read(headrace.Loader.replay(config, restored.mark)) == [*range(8 * 3)]


def step_and_wait(trainer):
    while not trainer.train().last:
        pass
    trainer.checkpointer.save()
    return trainer.last


def test_a_base_is_copied_while_training_and_links_go_on(config, tmp_path, monkeypatch):
    monkeypatch.setattr(_parcels, "FILE_BYTES", 16384)
    folder, held = tmp_path / "model", Held(monkeypatch, "base-0-model-1")
    trainer = Trainer(config, folder, **AT_EVERY_STEP, keep_last=1, keep_hourly=0)
    while not held.is_reached.is_set():
        step_and_wait(trainer)
    # These change rows that the base has copied, and rows that it has not.
    assert all(manifest_of(folder, step_and_wait(trainer)).base == 1 for _ in range(20))
    held.is_open.set()
    while manifest_of(folder, last := step_and_wait(trainer)).base == 1:
        pass
    assert os.listdir(folder) == [last.path.name]
    assert_same(Trainer(config, folder, seed=1).state(), trainer.state())


def test_a_base_does_not_keep_weights_that_were_swapped_in_for_a_while(
    config, tmp_path, monkeypatch
):
    """As for testing a moving average. PyTorch does not count writes through `.data`."""
    monkeypatch.setattr(_parcels, "FILE_BYTES", 16384)
    folder, held = tmp_path / "model", Held(monkeypatch, "base-0-model-1")
    trainer = Trainer(config, folder, **AT_EVERY_STEP)
    while not held.is_reached.is_set():
        step_and_wait(trainer)
    weight = trainer.model.items.weight.data
    own = weight.clone()
    weight.mul_(0.5)
    held.is_open.set()
    trainer.checkpointer._saver._base.writing.wait()
    weight.copy_(own)
    assert manifest_of(folder, step_and_wait(trainer)).base > 1
    assert_same(Trainer(config, folder, seed=1).state(), trainer.state())


def test_a_trainer_may_outlive_the_main_thread(config, tmp_path, monkeypatch):
    monkeypatch.setattr(threading, "main_thread", threading.Thread)
    trainer = Trainer(config, tmp_path / "model", **AT_EVERY_STEP)
    while manifest_of(tmp_path / "model", step_and_wait(trainer)).base == 1:
        pass
    assert_same(Trainer(config, tmp_path / "model", seed=1).state(), trainer.state())


def test_chains_stay_short_and_whatever_pruning_leaves_can_be_loaded(config, tmp_path):
    folder, weights = tmp_path / "model", {}
    trainer = Trainer(config, folder, keep_last=3, keep_hourly=0)
    full, bases = size_of(trainer.save()), set()
    for _ in range(20):
        saved = trainer.save(20)
        weights[saved.number] = trainer.state()[0]
        bases.add(manifest_of(folder, saved).base)
        listed = list_checkpoints(folder)
        assert sum(map(size_of, listed)) < 4 * full
        for each in (each for each in listed if each.number > 1):
            load_model(folder, server := Model(), each.number)
            assert_same(server.state_dict(), weights[each.number])
    assert 1 < len(bases) < 7
    assert listed[0].number > 1


def test_a_roll_back_forks_the_chain(config, tmp_path):
    folder = tmp_path / "model"
    trainer = Trainer(config, folder)
    kept = [trainer.save(), trainer.save()]
    then = trainer.state()
    trainer.save(5), trainer.save(5)
    roll_back(folder, kept[-1].number)
    with pytest.raises(headrace.HeadraceError, match="rolled back"):
        trainer.save()
    assert trainer.checkpointer.restore() == kept[-1]
    assert_same(trainer.state(), then)
    fork = trainer.save()
    assert (fork.number, manifest_of(folder, fork).parent) == (5, 2)
    assert_same(Trainer(config, folder, seed=1).state(), trainer.state())


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def put_in_place(link, other):
    shutil.rmtree(link)
    shutil.copytree(other, link)


DAMAGE = {
    "is missing": lambda link, _: shutil.rmtree(link),
    "a copy of checkpoint 2": lambda link, _: put_in_place(link, link.with_name("00000002")),
    "not the one that it was saved after": put_in_place,
    "headrace.json is missing": lambda link, _: (link / "headrace.json").unlink(),
    "its manifest": lambda link, _: flip(link / "headrace.json"),
    "contents was altered": lambda link, _: flip(link / "contents"),
    "link-0-model-0 was altered": lambda link, _: flip(link / "link-0-model-0"),
    "link-0-trainer-0 is missing": lambda link, _: (link / "link-0-trainer-0").unlink(),
    "has 16 bytes": lambda link, _: os.truncate(link / "link-0-model-0", 16),
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_a_bad_link_is_named_and_earlier_ones_still_serve(config, tmp_path, fault):
    for name in ("other", "model"):
        trainer = Trainer(config, tmp_path / name)
        saved = [trainer.save() for _ in range(4)]
    DAMAGE[fault](saved[2].path, tmp_path / "other" / "00000003")
    with pytest.raises(headrace.HeadraceError, match=f"00000003.*{fault}"):
        Trainer(config, tmp_path / "model")
    roll_back(tmp_path / "model", 2)
    assert Trainer(config, tmp_path / "model").restored == saved[1]


def test_a_failed_write_is_raised_and_loses_no_rows(config, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    trainer = Trainer(config, tmp_path / "model", **AT_EVERY_STEP)
    first = step_and_wait(trainer)
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "write", full_disk)
        with pytest.raises(headrace.HeadraceError, match=r"checkpoint 2 .*No space"):
            step_and_wait(trainer)
    assert list_checkpoints(tmp_path / "model") == [first]
    last = step_and_wait(trainer)
    assert sorted(os.listdir(tmp_path / "model")) == [first.path.name, last.path.name]
    assert_same(Trainer(config, tmp_path / "model", seed=1).state(), trainer.state())
