"""Checkpoints in one process: exact resumes, crashes, pace, rolling back, and refusals."""

import json
import os
import random
import re
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

import pytest
import torch
from numbered_table import CONFIG, JOB, NumberedTable, read

import headrace
from headrace._checkpoints import folder as stored
from headrace._checkpoints.manifest import Manifest, surplus
from headrace.torch import Checkpointer, _checkpointer, list_checkpoints, load_model, roll_back
from headrace.torch._pace import Pace
from headrace.torch._writer import Writer
from testbed.checkout import ROOT
from testbed.project import Project

SIZE = 160


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("checkpoints"), CONFIG) as project:
        project.run("init")
        yield NumberedTable(project).add(100, SIZE - 100).config


def adam(model):
    return torch.optim.Adam(model.parameters(), lr=0.01)


def sparse_adam(model):
    model["id"].sparse = True
    return [torch.optim.SparseAdam(model["id"].parameters()), adam(model["out"])]


def torchrec_adam(model):
    from torchrec.optim.keyed import CombinedOptimizer, KeyedOptimizerWrapper

    keyed = KeyedOptimizerWrapper(dict(model.named_parameters()), torch.optim.Adam)
    return [CombinedOptimizer([("dense", keyed)])]


class Run:
    """A small model that has been restored from `folder`, if that has a checkpoint."""

    def __init__(self, source, folder, job=JOB, make_optimizer=adam, width=3, **options):
        torch.manual_seed(len(list_checkpoints(folder)))
        layers = {"id": torch.nn.Embedding(7, width), "out": torch.nn.Linear(width, 1)}
        self.model = torch.nn.ModuleDict(layers)
        self.loader = headrace.Loader(source, job)
        optimizer = make_optimizer(self.model)
        self.optimizers = optimizer if isinstance(optimizer, list) else [optimizer]
        self.schedules = {}
        if make_optimizer is adam:
            self.schedules["lr"] = torch.optim.lr_scheduler.StepLR(optimizer, 2)
        self.checkpointer = Checkpointer(
            folder, self.loader, self.model, optimizer, extra=self.schedules, **options
        )
        self.restored = self.checkpointer.restore()

    def train(self, steps=None):
        for batch in islice(self.loader, steps):
            self.model.zero_grad()
            guess = self.model["out"](self.model["id"](torch.from_numpy(batch.positions % 7)))
            (guess - torch.from_numpy(batch.labels)).square().mean().backward()
            for stepper in [*self.optimizers, *self.schedules.values()]:
                stepper.step()
            self.checkpointer.step(batch.cursor)
        return self

    def save(self):
        return self.checkpointer.save()


def assert_same_weights(model, expected):
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("make_optimizer", [adam, sparse_adam, torchrec_adam])
def test_a_resumed_run_ends_with_the_same_weights(config, tmp_path, make_optimizer):
    steady = Run(config, tmp_path / "steady", JOB, make_optimizer).train()
    first = Run(config, tmp_path / "resumed", JOB, make_optimizer)
    assert first.restored is None
    saved = first.train(3).save()
    first.train(2)

    second = Run(config, tmp_path / "resumed", JOB, make_optimizer)
    assert second.restored == saved
    assert (saved.number, saved.steps, saved.position) == (1, 3, 47)
    assert second.save() is None
    assert_same_weights(second.train().model, steady.model)
    assert read(headrace.Loader.replay(config, second.save().mark)) == list(range(SIZE))
    assert second.save() is None


class Crash(BaseException):
    pass


@pytest.mark.parametrize(
    ("owner", "function", "steps_kept"),
    [
        (stored.Folder, "write", 1),
        (stored.Folder, "publish", 1),
        (Path, "rename", 1),
        (headrace.Loader, "mark", 2),
        (stored.shutil, "rmtree", 2),
    ],
)
def test_a_crash_at_any_point_of_a_save_leaves_one_whole(
    config, tmp_path, monkeypatch, owner, function, steps_kept
):
    def crash(*_, **__):
        raise Crash

    keep_one = {"keep_last": 1, "keep_hourly": 0, "name": f"crash-in-{function}"}
    run = Run(config, tmp_path / "crashed", **keep_one)
    run.train(1).save()
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(owner, function, crash)
        run.train(1).save()

    resumed = Run(config, tmp_path / "crashed", **keep_one)
    assert resumed.restored.steps == steps_kept
    assert read(headrace.Loader.replay(config, resumed.restored.mark)) == [*range(16 * steps_kept)]
    last = resumed.train().save()
    assert_same_weights(resumed.model, Run(config, tmp_path / "steady").train().model)
    assert os.listdir(tmp_path / "crashed") == [last.path.name]


def test_a_checkpoint_that_lacks_a_ranks_file_is_not_published(config, tmp_path, monkeypatch):
    monkeypatch.setattr(stored.Folder, "write", lambda *_: None)
    with pytest.raises(headrace.HeadraceError, match="must share the folder"):
        Run(config, tmp_path / "model").train(1).save()
    assert list_checkpoints(tmp_path / "model") == []


def test_a_checkpoint_does_not_need_the_master(make_project, tmp_path, caplog):
    table = NumberedTable(make_project(CONFIG)).add(16)
    service = table.project.serve()
    loader = headrace.Loader(service.url, JOB)
    model = torch.nn.Linear(1, 1)
    checkpointer = Checkpointer(tmp_path / "model", loader, model, adam(model))
    checkpointer.step(next(loader).cursor)
    loader.close()
    assert checkpointer.save().position == 15
    assert "has no lineage mark" in caplog.text


@pytest.mark.parametrize("seed", range(5))
def test_saving_stays_within_its_share_and_uses_most_of_it(seed):
    draw = random.Random(seed)
    pace, now, trained, saving = Pace(overhead=0.05, min_interval=1, now=0), 0, 0, 0
    for step in range(50_000):
        took = draw.expovariate(10 if step < 45_000 else 0.5)  # a backfill, then a slow stream
        now, trained = now + took, trained + took
        if pace.is_due(now):
            assert saving <= 0.05 * trained
            cost = draw.lognormvariate(0, 1)
            pace.saved(now, now + cost)
            now, saving = now + cost, saving + cost
    assert saving > 0.045 * trained


def test_steps_save_at_the_pace_that_the_last_save_sets(config, tmp_path, monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    def slow_write(*arguments, write=Writer.write):
        clock.now += 3
        return write(*arguments)

    clock = Clock()
    monkeypatch.setattr(_checkpointer, "time", clock)
    monkeypatch.setattr(Writer, "write", slow_write)
    run = Run(config, tmp_path / "paced", overhead=0.1, min_interval=20)
    for _ in range(10):
        clock.now += 10
        run.train(1)
    assert [saved.steps for saved in list_checkpoints(tmp_path / "paced")] == [2, 5, 8]
    assert run.checkpointer.interval == 30


def test_the_newest_and_one_an_hour_are_kept(config, tmp_path):
    saved, midnight = (
        Run(config, tmp_path / "kept").train(1).save(),
        datetime(2026, 1, 1, tzinfo=UTC),
    )
    kept = []
    for minute in range(0, 300, 20):
        later = replace(saved, number=minute + 1, time=midnight + timedelta(minutes=minute))
        kept.append(Manifest(checkpoint=later, base=later.number))
        doomed = surplus(kept, keep_last=2, keep_hourly=3)
        kept = [manifest for manifest in kept if manifest not in doomed]
    assert [manifest.number - 1 for manifest in kept] == [160, 220, 260, 280]


def test_a_server_loads_the_weights_alone(config, tmp_path):
    run, server = Run(config, tmp_path / "served"), Run(config, tmp_path / "unused").model
    with pytest.raises(headrace.InvalidError, match="no checkpoint yet"):
        load_model(tmp_path / "served", server)
    first, second = run.train(1).save(), run.train(1).save()
    assert load_model(tmp_path / "served", torch.compile(server, backend="eager")) == second
    assert_same_weights(server, run.model)
    assert load_model(tmp_path / "served", server, number=1) == first
    assert not torch.equal(server["out"].bias, run.model["out"].bias)
    del server["out"]
    with pytest.raises(headrace.HeadraceError, match=r"nothing here takes its model\.out\.bias"):
        load_model(tmp_path / "served", server)


def test_the_manuals_steps_roll_back_and_skip_a_bad_hour(make_project, tmp_path, monkeypatch):
    section = (ROOT / "docs/training.md").read_text().split("## Rolling back")[1].split("\n## ")[0]
    script, job_line = re.findall(r"```(?:python|toml)\n(.*?)```", section, re.DOTALL)
    project = make_project({**CONFIG, "columns": {**CONFIG["columns"], "ts": "timestamp"}})
    for hour in (13, 14, 15):
        rows = (
            {"id": i, "x": i / 2, "label": i % 2, "items": [i] * (i % 3)}
            | {"ts": f"2026-03-01T{hour}:{i % 60:02}:00Z"}
            for i in range(32 * (hour - 13), 32 * (hour - 12))
        )
        project.run("import", project.write("rows.jsonl", "\n".join(map(json.dumps, rows))))
    monkeypatch.chdir(tmp_path)
    poisoned = Run(project.config, "checkpoints", keep_last=10)
    saved = [poisoned.train(1).save() for _ in range(5)]

    # The manual's query for where the bad hour begins, and its roll-back.
    exec(script.replace('"headrace.toml"', repr(str(project.config))), {})
    assert list_checkpoints("checkpoints") == saved[:2]
    assert list_checkpoints("checkpoints/rolled-back")[-1].mark == saved[-1].mark
    with pytest.raises(headrace.HeadraceError, match="rolled back"):
        poisoned.train(1).save()

    job = project.write("job.toml", JOB)
    job.write_text(job_line + job.read_text())
    mended = Run(project.config, "checkpoints", job)
    assert mended.restored == saved[1]
    last = mended.train().save()
    assert (last.number, last.steps) == (6, 4)
    assert read(headrace.Loader.replay(project.config, last.mark)) == [*range(32), *range(64, 96)]
    assert_same_weights(mended.model, Run(project.config, "never-poisoned", job).train().model)
    assert saved[1].mark in project.run("lineage", last.mark).stdout


def test_what_does_not_fit_a_checkpoint_is_refused(config, tmp_path):
    folder = tmp_path / "model"
    saved = Run(config, folder).train(1).save()
    with pytest.raises(headrace.InvalidError, match="features"):
        Run(config, folder, {**JOB, "dense": []})
    with pytest.raises(headrace.HeadraceError, match=r"Size mismatch.*as they were"):
        Run(config, folder, width=4)
    with pytest.raises(headrace.HeadraceError, match=r"nothing here takes its extra\.lr"):
        Run(config, folder, make_optimizer=lambda model: adam(model))
    with pytest.raises(headrace.InvalidError, match=r"no checkpoint 7; it has \[1\]"):
        roll_back(folder, 7)

    (data,) = saved.path.glob("*-model-*")
    data.write_bytes(data.read_bytes()[:10])
    with pytest.raises(headrace.HeadraceError, match=r"00000001 is damaged .* has 10 bytes"):
        Run(config, folder)
    (saved.path / "headrace.json").write_text('{"format": 3}')
    with pytest.raises(headrace.InvalidError, match="has format 3"):
        list_checkpoints(folder)
    (saved.path / "headrace.json").write_text("{")
    with pytest.raises(headrace.HeadraceError, match="00000001 is damaged"):
        list_checkpoints(folder)


def test_calls_that_would_lose_a_model_or_repeat_rows_are_refused(config, tmp_path):
    folder, model = tmp_path / "model", torch.nn.Linear(1, 1)
    run, rival = Run(config, folder), Run(config, folder)
    batch = next(run.loader)
    with pytest.raises(headrace.InvalidError, match=r"call step\(batch.cursor\)"):
        run.save()
    with pytest.raises(headrace.InvalidError, match=r"takes `batch\.cursor`"):
        run.checkpointer.step(batch)
    run.train(1).save()
    with pytest.raises(headrace.HeadraceError, match="another trainer"):
        rival.train(1).save()
    with pytest.raises(headrace.InvalidError, match=r"call restore\(\)"):
        Checkpointer(folder, run.loader, model, adam(model)).step(batch.cursor)

    for options in [{"overhead": 3}, {"overhead": 0}, {"keep_last": 0}, {"min_interval": -1}]:
        with pytest.raises(headrace.InvalidError, match=next(iter(options))):
            Checkpointer(folder, run.loader, model, adam(model), **options)
    with pytest.raises(headrace.InvalidError, match="is a URL"):
        Checkpointer("gs://bucket/model", run.loader, model, adam(model))
    one_of_two = headrace.Loader(config, {**JOB, "end": SIZE}, rank=0, world_size=2)
    with pytest.raises(headrace.InvalidError, match="init_process_group"):
        Checkpointer(folder, one_of_two, model, adam(model))


def test_checkpoints_need_no_torchrec():
    code = "import sys, headrace.torch; sys.exit('torchrec' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
