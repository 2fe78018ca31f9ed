"""Checkpoints on S3, under a key, and in a trainer that is killed."""

import os
import signal
import stat
import subprocess
import sys

import pytest
from numbered_table import CONFIG, NumberedTable
from small_trainer import SIZE, Model, Trainer, assert_same, manifest_of

import headrace
from headrace._checkpoints.bucket import Bucket
from headrace.torch import Follower, create_key, list_checkpoints, load_model, roll_back
from testbed.checkout import ROOT
from testbed.minio import running_minio
from testbed.project import Project

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("stores"), CONFIG) as project:
        project.run("init")
        yield NumberedTable(project).add(SIZE).config


@pytest.fixture
def key(tmp_path):
    create_key(tmp_path / "model.key")
    return tmp_path / "model.key"


def reach(minio, monkeypatch):
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    return minio.new_store()


def test_a_chain_on_s3_is_restored_followed_rolled_back_and_pruned(config, minio, monkeypatch, key):
    folder, options = reach(minio, monkeypatch), {"key": key, "keep_hourly": 0}
    trainer, rival = (Trainer(config, folder, **options) for _ in range(2))
    follower = Follower(folder, server := Model(), key=key)
    saved = [trainer.save(), trainer.save()]
    then = trainer.state()
    saved.append(trainer.save())
    assert list_checkpoints(folder) == saved
    assert follower.refresh() == saved[-1]
    assert_same(server.state_dict(), trainer.state()[0])
    with pytest.raises(headrace.HeadraceError, match="another trainer"):
        rival.save()

    roll_back(folder, 2)
    assert [each.mark for each in list_checkpoints(f"{folder}/rolled-back")] == [saved[2].mark]
    trainer = Trainer(config, folder, seed=1, keep_last=1, **options)
    assert_same(trainer.state(), then)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Bucket, "publish", lambda *_: 1 / 0)
        trainer.save()
    assert list_checkpoints(folder) == saved[:2]
    trainer = Trainer(config, folder, seed=1, keep_last=1, **options)
    assert trainer.save().number == 4
    while manifest_of(folder, last := trainer.save(60)).base == 1:
        pass
    assert follower.refresh() == last
    assert_same(server.state_dict(), trainer.state()[0])

    # What is left: the new base, and the one that was set aside.
    assert list_checkpoints(folder) == [last]
    left = Bucket(folder)._objects.list_folders("data")
    assert sorted(f"{folder}/{each}" for each in left) == sorted([last.path, saved[2].path])
    minio.files().delete_file(f"{last.path.removeprefix('s3://')}/base-0-model-0")
    with pytest.raises(headrace.HeadraceError, match=f"{last.number}.json is damaged"):
        load_model(folder, server, key=key)


def test_a_second_trainer_on_s3_leaves_the_first_ones_link_whole(config, minio, monkeypatch):
    folder = reach(minio, monkeypatch)
    trainer = Trainer(config, folder)
    trainer.save()
    rival, publish = Trainer(config, folder), Bucket.publish

    def let_the_rival_begin(*arguments):
        monkeypatch.setattr(Bucket, "publish", lambda *_: False)
        with pytest.raises(headrace.HeadraceError, match="another trainer"):
            rival.save()
        return publish(*arguments)

    monkeypatch.setattr(Bucket, "publish", let_the_rival_begin)
    trainer.save()
    assert_same(Trainer(config, folder, seed=1).state(), trainer.state())


def test_a_follower_serves_on_while_s3_is_down(config, monkeypatch):
    with running_minio() as minio:
        folder = reach(minio, monkeypatch)
        trainer, follower = Trainer(config, folder), Follower(folder, server := Model())
        first = trainer.save()
        follower.refresh()
        second = trainer.save()
        minio.kill()
        assert follower.refresh() is None
        assert (follower.checkpoint, "that the store is up" in follower.problem) == (first, True)
        minio.start()
        assert (follower.refresh(), follower.problem) == (second, None)
        assert_same(server.state_dict(), trainer.state()[0])


def test_nothing_but_the_manifest_is_readable_without_the_key(config, tmp_path, key, monkeypatch):
    folder = tmp_path / "model"
    trainer = Trainer(config, folder)
    plain = trainer.save()
    trainer = Trainer(config, folder, key=key)
    saved = [trainer.save(), trainer.save()]
    assert stat.S_IMODE(key.stat().st_mode) == 0o600

    def holds(checkpoints, text):
        return any(
            text in file.read_bytes() for each in checkpoints for file in each.path.iterdir()
        )

    untouched_row = trainer.model.items.weight[1].detach().numpy().tobytes()
    for text in (untouched_row, b"items.weight", b"batch_size"):
        assert holds([plain], text)
        assert not holds(saved, text)
    assert list_checkpoints(folder) == [plain, *saved]

    monkeypatch.setenv("MODEL_KEY", key.read_text())
    assert_same(Trainer(config, folder, seed=1, key="env:MODEL_KEY").state(), trainer.state())
    assert headrace.Transform.from_checkpoint(folder, key=key).keys == ["id", "items"]
    create_key(other := tmp_path / "other.key")
    for given, problem in [(None, "is encrypted; pass key="), (other, "wrong key")]:
        with pytest.raises(headrace.InvalidError, match=f"00000003.*{problem}"):
            Follower(folder, Model(), key=given).refresh()
    for secret in (b"hunter2", "hunter2", key.read_text()):
        with pytest.raises(headrace.InvalidError, match="create_key") as refusal:
            Follower(folder, Model(), key=secret)
        assert "hunter2" not in str(refusal.value)
    with pytest.raises(headrace.InvalidError, match="cannot create"):
        create_key(key)


KILLED = """
import os, signal, sys, traceback
from small_trainer import AT_EVERY_STEP, Trainer
import torch._dynamo  # which each child's optimiser would otherwise import anew

def die_at(count):
    def counted(call):
        def counting(*arguments, **options):
            if next(calls) == count:
                os.kill(os.getpid(), signal.SIGKILL)
            return call(*arguments, **options)
        return counting
    calls = iter(range(10**9))
    for name in ("fsync", "rename", "unlink"):
        setattr(os, name, counted(getattr(os, name)))

for line in sys.stdin:
    if (child := os.fork()) == 0:
        try:
            trainer = Trainer(*sys.argv[1:], keep_last=1, keep_hourly=0, **AT_EVERY_STEP)
            die_at(int(line))
            while trainer.checkpointer.steps < 480:
                trainer.train(40).checkpointer.save()
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    print(os.waitpid(child, 0)[1], flush=True)
"""


def test_kill_9_at_any_write_leaves_the_last_whole_checkpoint(config, tmp_path):
    folder, steady = tmp_path / "killed", Trainer(config, tmp_path / "steady")
    with subprocess.Popen(
        [sys.executable, "-c", KILLED, config, folder],
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), str(ROOT)])},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as parent:
        for count in range(100):
            print(count, file=parent.stdin, flush=True)
            status = int(parent.stdout.readline())
            survivor = Trainer(config, folder)
            steady.train(survivor.checkpointer.steps - steady.checkpointer.steps)
            assert_same(survivor.state(), steady.state())
            for each in list_checkpoints(folder)[::4]:
                load_model(folder, Model(), each.number)
            if status != signal.SIGKILL:
                break
        parent.stdin.close()
    assert count > 16
    assert steady.checkpointer.steps >= 480
    assert manifest_of(folder, survivor.restored).base > 1
