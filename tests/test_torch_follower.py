"""A server's model that follows its trainer's checkpoints."""

import json
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
import torch
from numbered_table import CONFIG, NumberedTable, rows
from small_trainer import ROWS, SIZE, SMALL_STEPS, Model, Trainer, assert_same, manifest_of

import headrace
from headrace._checkpoints.folder import Folder
from headrace.torch import Checkpointer, Follower, roll_back
from testbed.checkout import ROOT
from testbed.process import wait_for
from testbed.project import Project

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("follower"), CONFIG) as project:
        project.run("init")
        yield NumberedTable(project).add(SIZE).config


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def reads(monkeypatch):
    """The checkpoint's number and the name of each file that is read from now on."""
    seen, read, read_manifest = [], Folder.read, Folder.read_manifest

    def note_file(store, number, id, name):
        seen.append((number, name))
        return read(store, number, id, name)

    def note_manifest(store, number):
        seen.append((number, "manifest"))
        return read_manifest(store, number)

    monkeypatch.setattr(Folder, "read", note_file)
    monkeypatch.setattr(Folder, "read_manifest", note_manifest)
    return seen


def hashed(**options):
    op = {"op": "hash", "buckets": ROWS, **options}
    return {**SMALL_STEPS, "sparse": [{"columns": ["id"], "ops": [op]}]}


def assert_serves(follower, server, trainer, checkpoint):
    assert follower.refresh() == checkpoint == follower.checkpoint
    assert_same(server.state_dict(), trainer.model.state_dict())
    assert follower.refresh() is None
    assert follower.problem is None


@pytest.mark.parametrize("incremental", [True, False])
def test_a_server_follows_without_unpickling(config, folder, monkeypatch, incremental):
    follower = Follower(folder, server := Model())
    assert follower.refresh() is None
    with pytest.raises(headrace.InvalidError, match=r"call refresh\(\)"):
        follower.transform(rows([1]))
    trainer = Trainer(config, folder, incremental=incremental)
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    for saves in (2, 1, 3):
        assert_serves(follower, server, trainer, [trainer.save() for _ in range(saves)][-1])


def test_a_follower_reads_only_the_new_links_weights_even_at_a_new_base(config, folder, reads):
    trainer, follower = Trainer(config, folder), Follower(folder, server := Model())
    trainer.save()
    follower.refresh()
    for _ in range(12):
        saved = trainer.save(35)
        reads.clear()
        assert_serves(follower, server, trainer, saved)
        assert set(reads) == {
            (saved.number, name) for name in ("manifest", "contents", "link-0-model-0")
        }
    assert manifest_of(folder, saved).base > 1


def test_a_follower_survives_a_roll_back_and_a_fork(config, folder):
    trainer, follower = Trainer(config, folder), Follower(folder, server := Model())
    first = trainer.save()
    for refreshes_between in (True, False):
        assert_serves(follower, server, trainer, trainer.save(9))
        roll_back(folder, first.number)
        trainer = Trainer(config, folder)
        if refreshes_between:
            assert_serves(follower, server, trainer, first)
        assert_serves(follower, server, trainer, trainer.save())


def test_a_follower_survives_a_pruned_chain_and_a_new_run(config, folder):
    trainer = Trainer(config, folder, keep_last=1, keep_hourly=0)
    follower = Follower(folder, server := Model())
    assert_serves(follower, server, trainer, first := trainer.save())
    while first.path.exists():
        last = trainer.save(40)
    assert_serves(follower, server, trainer, last)

    shutil.rmtree(folder)
    trainer = Trainer(config, folder, seed=1)
    assert_serves(follower, server, trainer, [trainer.save() for _ in range(last.number)][-1])


def test_a_chain_that_is_pruned_while_it_is_read_gives_way_to_the_next(config, folder, monkeypatch):
    trainer = Trainer(config, folder, incremental=False, keep_last=1, keep_hourly=0)
    trainer.save()
    newer, read = [], Folder.read

    def prune_first(store, number, id, name):
        if "model" in name and not newer:
            newer.append(trainer.save())
        return read(store, number, id, name)

    monkeypatch.setattr(Folder, "read", prune_first)
    follower = Follower(folder, server := Model())
    assert follower.refresh() == newer[0]
    assert_same(server.state_dict(), trainer.model.state_dict())


def test_a_follower_waits_out_a_folder_that_is_away(config, folder, caplog):
    trainer, follower = Trainer(config, folder), Follower(folder, server := Model())
    assert_serves(follower, server, trainer, first := trainer.save())
    away = folder.rename(folder.with_name("away"))
    assert follower.refresh() is None
    folder.touch()
    assert follower.refresh() is None
    assert "cannot read" in follower.problem
    assert caplog.text.count("stay as they are") == 1
    assert follower.checkpoint == first
    folder.unlink()
    away.rename(folder)
    assert_serves(follower, server, trainer, trainer.save())


def test_a_damaged_link_changes_nothing_and_the_next_base_gets_around_it(config, folder):
    trainer, follower = Trainer(config, folder), Follower(folder, server := Model())
    assert_serves(follower, server, trainer, first := trainer.save())
    then = trainer.state()[0]
    trainer.save()
    (trainer.save().path / "link-0-model-0").write_bytes(b"")
    trainer.save()
    with pytest.raises(headrace.HeadraceError, match="00000003 is damaged"):
        follower.refresh()
    assert_same(server.state_dict(), then)
    assert follower.checkpoint == first
    while manifest_of(folder, last := trainer.save(40)).base == 1:
        pass
    assert_serves(follower, server, trainer, last)


class Halting(Model):
    """Waits between its two layers, and says whether the weights changed meanwhile."""

    def forward(self, is_inside, may_go_on):
        before = self.out.bias.clone()
        is_inside.set()
        assert may_go_on.wait(60)
        return torch.equal(before, self.out.bias)


def test_a_request_never_sees_half_of_a_link(config, folder):
    trainer, follower = Trainer(config, folder), Follower(folder, server := Halting())
    first = trainer.save()
    follower.refresh()
    second, is_inside, may_go_on = trainer.save(), threading.Event(), threading.Event()
    with ThreadPoolExecutor(2) as threads:
        request = threads.submit(server, is_inside, may_go_on)
        assert is_inside.wait(60)
        with follower.pinned() as pinned:
            refresh = threads.submit(follower.refresh)
            wait_for(lambda: follower._gate._is_closed, "the refresh to wait")
            may_go_on.set()
            assert request.result()
            assert server(is_inside, may_go_on)  # a pinned request goes on, though others wait
            assert pinned == follower.checkpoint == first
            with pytest.raises(headrace.InvalidError, match="within pinned"):
                follower.refresh()
        assert refresh.result() == second
    with pytest.raises(TypeError):
        server()
    assert_serves(follower, server, trainer, trainer.save())


def test_requests_are_refused_after_a_refresh_that_stopped_half_way(config, folder):
    trainer, follower = Trainer(config, folder), Follower(folder, server := Model())
    assert_serves(follower, server, trainer, trainer.save())
    second = trainer.save()
    failing_hook = server.register_load_state_dict_post_hook(lambda *_: 1 / 0)
    with failing_hook, pytest.raises(ZeroDivisionError):
        follower.refresh()
    with pytest.raises(headrace.HeadraceError, match="half-way"):
        server(torch.arange(3))
    with pytest.raises(headrace.HeadraceError, match="half-way"), follower.pinned():
        pass
    assert "ZeroDivisionError" in follower.problem
    assert_serves(follower, server, trainer, second)
    assert len(server(torch.arange(3))) == 3


def test_a_closed_follower_leaves_the_model_alone(config, folder):
    trainer = Trainer(config, folder)
    with Follower(folder, server := Model()) as follower:
        assert_serves(follower, server, trainer, trainer.save())
    then = trainer.state()[0]
    trainer.save()
    assert follower.refresh() is None
    assert_same(server.state_dict(), then)


def test_the_transform_changes_with_the_weights(config, folder):
    follower, table = Follower(folder, server := Model()), pa.Table.from_pylist(rows(range(8)))
    ids = []
    for job in (hashed(), hashed(salt=5)):
        with headrace.Loader(config, job) as loader:
            expected = next(loader)
        with headrace.Loader(config, job) as loader:
            model = Model().requires_grad_(False)
            checkpointer = Checkpointer(folder, loader, model, [], incremental=True)
            checkpointer.restore(strict=False)
            for _ in range(2):
                checkpointer.step(next(loader).cursor)
                link = checkpointer.save()
        assert not (link.path / "recipe").exists()
        assert follower.refresh() == link
        assert_same(server.state_dict(), model.state_dict())
        ids.append(follower.transform(table).values.tolist())
        assert ids[-1] == expected.values.tolist()
    assert ids[0] != ids[1]

    code = (
        "import sys, headrace; transform = headrace.Transform.from_checkpoint(sys.argv[1]); "
        "print(transform.keys, 'torch' in sys.modules)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code, folder], text=True) == "['id'] False\n"
    )


def test_a_follower_tells_the_master_what_it_serves(make_project, folder):
    table = NumberedTable(make_project(CONFIG)).add(16)
    service = table.project.serve()
    saved = Trainer(service.url, folder).save()
    with Follower(folder, Model(), master=service.url, id="web-1", freshness_sla=30) as follower:
        assert follower.refresh() == saved
        wait_for(lambda: "web-1" in json.dumps(service.status()), "the follower's report")


class WithObject(Model):
    def get_extra_state(self):
        return {"versions": {1: (2, 3)}, "span": range(3)}

    def set_extra_state(self, state):
        self.state = state


def test_what_a_server_cannot_take_is_refused(config, folder, tmp_path):
    Trainer(config, folder).save()
    smaller = Model(rows=9)
    before = smaller.out.bias.clone()
    with pytest.raises(headrace.HeadraceError, match=r"items\.weight.*new Follower"):
        Follower(folder, smaller).refresh()
    assert torch.equal(smaller.out.bias, before)

    Trainer(config, tmp_path / "pickled", WithObject).save()
    assert Trainer(config, tmp_path / "pickled", WithObject).model.state["span"] == range(3)
    with pytest.raises(headrace.InvalidError, match="_extra_state as a pickle"):
        Follower(tmp_path / "pickled", WithObject()).refresh()
    with pytest.raises(headrace.InvalidError, match="older trainer and holds pickles"):
        Follower(ROOT / "tests/formats/1/checkpoints", torch.nn.Linear(1, 1)).refresh()
    with pytest.raises(headrace.InvalidError, match="needs master="):
        Follower(folder, smaller, freshness_sla=5)
