"""A model that outlives its first job, its scheduler, and the format that it was first saved in."""

import inspect
import json
import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from numbered_table import CONFIG, JOB, NumberedTable
from numbered_table import rows as rows_of
from small_trainer import WHEN_TOLD, Model, Trainer, assert_same
from torch.distributed.optim.apply_optimizer_in_backward import _apply_optimizer_in_backward
from torch.optim import lr_scheduler as schedulers
from torch.optim.swa_utils import SWALR

import headrace
from headrace.torch import Checkpointer, Follower, embedding_configs, load_model
from testbed.project import Project

pytestmark = pytest.mark.filterwarnings(
    "ignore:Sparse invariant checks", "ignore:torch.distributed is disabled"
)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("migration"), CONFIG) as project:
        project.run("init")
        yield NumberedTable(project).add(400).config


def job_of(**features):
    """Each feature hashes the id, with these options."""
    sparse = [
        {"name": name, "columns": ["id"], "ops": [{"op": "hash", "buckets": 50, **options}]}
        for name, options in features.items()
    ]
    return {**JOB, "sparse": sparse}


class Summed(torch.nn.Module):
    """One table for each feature: by name, in a list, in TorchRec's collection, or unnamed."""

    def __init__(self, loader, layout):
        super().__init__()
        tables = [torch.nn.Embedding(size, 4) for size in loader.buckets]
        if layout == "torchrec":
            from torchrec import EmbeddingBagCollection

            self.tables = EmbeddingBagCollection(embedding_configs(loader, 4))
            self.weights = [bag.weight for bag in self.tables.embedding_bags.values()]
        else:
            names = {"named": loader.keys, "listed": range(9), "unnamed": "xyz"}[layout]
            self.tables = torch.nn.ModuleDict(dict(zip(map(str, names), tables, strict=False)))
            self.weights = [table.weight for table in tables]
        self.mix = torch.nn.Linear(len(tables), 1)
        self.out = torch.nn.Linear(4, 1)

    def forward(self, batch):
        ids = torch.from_numpy(batch.values).view(len(self.weights), -1)
        found = [weight[each] for weight, each in zip(self.weights, ids, strict=True)]
        return self.out(self.mix(torch.stack(found, dim=2)).squeeze(2))


class Run:
    def __init__(self, config, folder, job, layout="named", kind=torch.optim.Adam):
        self.loader = headrace.Loader(config, job)
        self.model = Summed(self.loader, layout)
        self.optimizer = kind(self.model.parameters(), lr=0.1)
        self.checkpointer = Checkpointer(
            folder, self.loader, self.model, self.optimizer, incremental=True, **WHEN_TOLD
        )
        self.tables = dict(zip(self.loader.keys, self.model.weights, strict=True))
        self.fresh = {name: weight.detach().clone() for name, weight in self.tables.items()}

    def save(self, steps=2):
        for batch in islice(self.loader, steps):
            self.model.zero_grad()
            self.model(batch).square().mean().backward()
            self.optimizer.step()
            self.checkpointer.step(batch.cursor)
        return self.checkpointer.save()

    def slots(self, name):
        return self.optimizer.state.get(self.tables[name], {})


@pytest.mark.parametrize("layout", ["named", "listed", "torchrec"])
def test_tables_are_added_dropped_and_reset_and_the_rest_is_kept(config, tmp_path, caplog, layout):
    folder = tmp_path / "model"
    old = Run(config, folder, job_of(gone={"salt": 1}, same={"salt": 2}, salted={}), layout)
    old.optimizer.param_groups[0]["lr"] = 0.05
    saved = old.save()
    job = job_of(same={"salt": 2}, new={"salt": 3}, newer={"salt": 4}, salted={"salt": 9})
    with pytest.raises(headrace.InvalidError, match="features"):
        Run(config, folder, job, layout).checkpointer.restore()

    run = Run(config, folder, job, layout)
    assert run.checkpointer.restore(strict=False) == saved
    assert_same([run.tables["same"], run.slots("same")], [old.tables["same"], old.slots("same")])
    assert_same(run.model.out.state_dict(), old.model.out.state_dict())
    assert_same(run.optimizer.state[run.model.mix.bias], old.optimizer.state[old.model.mix.bias])
    assert run.optimizer.param_groups[0]["lr"] == 0.05
    for name in ("new", "newer", "salted"):
        assert_same([run.tables[name], run.slots(name)], [run.fresh[name], {}])

    report, key = run.checkpointer.report, {id(v): k for k, v in run.model.named_parameters()}
    assert report.added == [key[id(run.tables[name])] for name in ("new", "newer")]
    assert report.dropped == [next(name for name, _ in old.model.named_parameters())]
    assert report.reset.keys() == {key[id(run.tables["salted"])], "mix.weight"}
    assert "the ids of `salted` have another meaning" in caplog.text

    last = run.save()
    assert (last.steps, last.position) == (4, 63)
    again = Run(config, folder, job, layout)
    assert again.checkpointer.restore() == last
    assert again.checkpointer.report.is_exact
    assert_same(again.model.state_dict(), run.model.state_dict())


def test_a_table_that_cannot_be_told_from_a_changed_one_starts_afresh_unless_named(
    config, tmp_path
):
    old = Run(config, tmp_path, job_of(a={"salt": 1}, b={}, c={"buckets": 70}), "unnamed")
    old.save()
    job = job_of(a={"salt": 1}, b={"salt": 9}, c={"buckets": 70})
    run = Run(config, tmp_path, job, "unnamed")
    run.checkpointer.restore(strict=False)
    assert run.checkpointer.report.reset.keys() == {"tables.x.weight", "tables.y.weight"}
    assert "restore(tables=" in run.checkpointer.report.reset["tables.x.weight"]
    run.checkpointer.restore(strict=False, tables={"tables.x.weight": "a"})
    assert_same(run.tables, {**old.tables, "b": run.fresh["b"]})
    with pytest.raises(headrace.InvalidError, match="tables names 'd'"):
        run.checkpointer.restore(strict=False, tables={"tables.x.weight": "d"})


def test_more_buckets_are_no_growth_and_another_optimiser_starts_afresh(config, tmp_path):
    old = Run(config, tmp_path, job_of(a={}, b={"salt": 1}))
    old.save()
    run = Run(config, tmp_path, job_of(a={"buckets": 90}, b={"salt": 1}), kind=torch.optim.Adagrad)
    run.checkpointer.restore(strict=False)
    assert_same(run.tables, {"a": run.fresh["a"], "b": old.tables["b"]})
    assert run.checkpointer.report.grown == {}
    assert "another kind" in run.checkpointer.report.reset["optimizer.tables.b.weight"]
    assert not run.slots("b")["sum"].any()
    assert run.save().steps == 4


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.Adagrad])
def test_a_table_grows_with_an_extended_vocabulary_but_not_a_refitted_one(
    make_project, tmp_path, kind
):
    table, folder = NumberedTable(make_project(CONFIG)).add(32), tmp_path / "model"
    sparse = [{"columns": ["id"], "ops": [{"op": "vocabulary"}]}]
    job = table.project.write("job.toml", {**JOB, "sparse": sparse})
    table.project.run("fit", job)
    old = Run(table.config, folder, job, kind=kind)
    old.save()
    follower = Follower(folder, Summed(old.loader, "named"))
    follower.refresh()

    table.add(32).project.run("fit", job, "--extend")
    run, rows = Run(table.config, folder, job, kind=kind), len(old.tables["id"])
    run.checkpointer.restore(strict=False)
    assert run.checkpointer.report.grown == {"tables.id.weight": (rows, rows + 32)}
    assert_same(run.tables["id"], torch.cat([old.tables["id"], run.fresh["id"][rows:]]))
    for name, slot in old.slots("id").items():
        grown = torch.cat([slot, torch.zeros(32, 4)]) if slot.dim() else slot
        assert_same(run.slots("id")[name], grown)
    run.save()

    # A server's model no longer fits, and keeps the vocabulary of the weights that it has.
    with pytest.raises(headrace.HeadraceError, match="new Follower"):
        follower.refresh()
    assert follower.transform.buckets == [rows]
    server = Summed(headrace.Transform.from_checkpoint(folder), "named")
    assert Follower(folder, server).refresh().steps == 4

    repeats = "\n".join(map(json.dumps, rows_of([50] * 3)))  # which makes id 50 the first
    table.project.run("import", table.project.write("more.jsonl", repeats))
    table.project.run("fit", job)
    refitted = Run(table.config, folder, job, kind=kind)
    refitted.checkpointer.restore(strict=False)
    assert_same(refitted.tables, refitted.fresh)


def pair(optimizer):
    return [schedulers.ConstantLR(optimizer, 0.5, 2), schedulers.MultiStepLR(optimizer, [3, 5, 5])]


SCHEDULERS = {
    schedulers.LambdaLR: lambda _: [lambda step: 0.9**step],
    schedulers.MultiplicativeLR: lambda _: [lambda _: 0.9],
    schedulers.StepLR: lambda _: [2],
    schedulers.MultiStepLR: lambda _: [[2, 5, 8]],
    schedulers.ConstantLR: lambda _: [],
    schedulers.LinearLR: lambda _: [],
    schedulers.ExponentialLR: lambda _: [0.9],
    schedulers.PolynomialLR: lambda _: [20],
    schedulers.CosineAnnealingLR: lambda _: [7],
    schedulers.CosineAnnealingWarmRestarts: lambda _: [4, 2],
    schedulers.CyclicLR: lambda _: [0.01, 0.1, 2, 2, "triangular2"],
    schedulers.OneCycleLR: lambda _: [0.1, 20],
    schedulers.ReduceLROnPlateau: lambda _: ["min", 0.5, 1],
    schedulers.SequentialLR: lambda optimizer: [pair(optimizer), [2]],
    schedulers.ChainedScheduler: pair,
    SWALR: lambda _: [0.01],
}


class Scheduled(Trainer):
    def __init__(self, config, folder, kind, is_keyed=False):
        extra = {}

        def optimizer(model):
            if is_keyed:
                from torchrec.optim import KeyedOptimizerWrapper

                made = KeyedOptimizerWrapper(dict(model.named_parameters()), torch.optim.Adam)
            else:
                made = torch.optim.Adam(model.parameters())
            arguments = SCHEDULERS[kind](made)
            extra["lr"] = (
                kind(arguments) if kind is schedulers.ChainedScheduler else kind(made, *arguments)
            )
            return made

        super().__init__(config, folder, Model, optimizer, extra=extra)
        self.schedule = extra["lr"]

    def learn(self, batch):
        super().learn(batch)
        takes_loss = isinstance(self.schedule, schedulers.ReduceLROnPlateau)
        self.schedule.step(*[np.float32(1)] * takes_loss)


def test_the_list_has_every_stock_scheduler():
    kinds = {kind for kind in vars(schedulers).values() if inspect.isclass(kind)}
    public = {kind for kind in kinds if not kind.__name__.startswith(("_", "LRScheduler"))}
    assert {kind for kind in public if issubclass(kind, schedulers.LRScheduler)} <= {*SCHEDULERS}


@pytest.mark.parametrize(
    ("kind", "is_keyed"), [*((kind, False) for kind in SCHEDULERS), (schedulers.MultiStepLR, True)]
)
def test_a_scheduler_goes_on_through_two_restarts(config, tmp_path, kind, is_keyed):
    steady = Scheduled(config, tmp_path / "steady", kind, is_keyed).train(10)
    for steps in (3, 3, 4):
        resumed = Scheduled(config, tmp_path / "resumed", kind, is_keyed)
        saved = resumed.save(steps)
    assert resumed.schedule.state_dict() == steady.schedule.state_dict()
    assert_same(resumed.state(), steady.state())
    assert b"pickle" not in (saved.path / "contents").read_bytes()


class Bag:
    def __init__(self, state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def test_an_extra_comes_back_with_its_types(config, tmp_path):
    plain = {1: (2, "3"), "1": {b"\xff"}, (): [None, float("inf")], "n": Counter({4: 2})}
    plain |= {"random": random.getstate(), "rate": np.float32(0.1), "other": range(4), "none": {}}
    arrays = [torch.get_rng_state(), np.arange(3), torch.ones(0, 2), torch.ones(2).bfloat16()]
    Trainer(config, tmp_path, extra={"bag": Bag({"plain": plain, "arrays": arrays})}).save()
    Trainer(config, tmp_path, extra={"bag": (bag := Bag({}))})
    assert repr(bag.state["plain"]) == repr(plain)
    assert_same(bag.state["arrays"], arrays)


def save_as_released(folder, model, optimizer, cursor, extra):
    """Format 1, as the first release wrote it."""
    state = optimizer.state_dict()
    state = {**state, "state": {str(key): slots for key, slots in state["state"].items()}}
    whole = {"model": model.state_dict(), "optimizers": {"0": state}, "cursor": json.dumps(cursor)}
    whole["extra"] = {name: thing.state_dict() for name, thing in extra.items()}
    dcp.save(whole, checkpoint_id=folder / "00000001", no_dist=True)
    manifest = {"format": 1, "steps": 3, "position": cursor["position"], "mark": folder.name}
    manifest["time"] = "2026-01-01T00:00:00+00:00"
    (folder / "00000001" / "headrace.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("kind", [schedulers.MultiStepLR, schedulers.SequentialLR])
def test_a_released_checkpoint_starts_a_chain(config, tmp_path, kind):
    steady, folder = Scheduled(config, tmp_path / "steady", kind).train(3), tmp_path / kind.__name__
    cursor, extra = steady.loader.state_dict(), {"lr": steady.schedule}
    save_as_released(folder, steady.model, steady.optimizers[0], cursor, extra)
    load_model(folder, server := Model())
    assert_same(server.state_dict(), steady.model.state_dict())
    with pytest.raises(headrace.InvalidError, match="does not carry its job"):
        headrace.Transform.from_checkpoint(folder)
    for _ in range(2):
        Scheduled(config, folder, kind).save(3)
    assert_same(Scheduled(config, folder, kind).state(), steady.train(6).state())


def test_a_released_checkpoint_may_lack_an_optimiser_that_runs_in_backward(config, tmp_path):
    def optimizer(model):
        _apply_optimizer_in_backward(torch.optim.Adagrad, model.items.parameters(), {})
        return torch.optim.SGD(model.out.parameters())

    old, folder = (
        Trainer(config, tmp_path / "unused", optimizer=optimizer).train(3),
        tmp_path / "old",
    )
    save_as_released(folder, old.model, old.optimizers[0], old.loader.state_dict(), {})
    assert_same(Trainer(config, folder, optimizer=optimizer, seed=1).state(), old.state())


def test_a_released_checkpoint_keeps_the_tables_whose_features_are_unchanged(config, tmp_path):
    old, folder = Run(config, tmp_path / "unused", job_of(a={}, b={"salt": 1})), tmp_path / "older"
    old.save()
    save_as_released(folder, old.model, old.optimizer, old.loader.state_dict(), {})
    run = Run(config, folder, job_of(a={"salt": 2}, b={"salt": 1}))
    run.checkpointer.restore(strict=False)
    assert_same(run.tables, {"a": run.fresh["a"], "b": old.tables["b"]})
    assert_same([run.slots("a"), run.slots("b")], [{}, old.slots("b")])
