"""`@headrace.operator` in the process that registers it: loaders, transforms, checkpoints and exits."""

import os
import signal
import subprocess
import sys
import textwrap

import example_operators
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numbered_table import CONFIG, JOB, NumberedTable, read, rows

import headrace
from testbed.checkout import ROOT
from testbed.project import Project

SIZE = 600


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("operators"), CONFIG) as project:
        project.run("init")
        yield NumberedTable(project).add(SIZE // 2, SIZE // 2).config


def calling(name, column="id", others=(), then=(), section="sparse", **job):
    ops = [{"op": "call", "name": name, "with": list(others)}, *then]
    return {"batch_size": SIZE, section: [{"columns": [column], "ops": ops}], **job}


def define(name, version, function=lambda ids: ids, returns="int64"):
    """As a notebook's cell would, each time that it is run."""

    @headrace.operator(returns=returns, version=version, name=name)
    def cell(*inputs):
        return function(*inputs)


def test_a_loader_and_a_transform_give_the_functions_values(config):
    loader = headrace.Loader(config, calling("scaled", others=["label"], filter="id % 5 > 0"))
    kept = [id for id in range(SIZE) if id % 5]
    assert next(loader).values.tolist() == [3 * id + id % 2 for id in kept]
    served = headrace.Transform.from_recipe(loader.recipe())([*rows([7, 10]), {"label": 1}])
    assert (served.values.tolist(), served.lengths.tolist()) == ([22, 30], [1, 1, 0])
    assert example_operators.scaled(pa.array([2]), pa.array([1])).to_pylist() == [7]


def test_a_result_may_be_a_list_in_another_layout_or_a_numpy_array(config):
    hashed = {"op": "hash", "buckets": 1000}
    batch = next(headrace.Loader(config, calling("spelled", "items", then=[hashed])))
    texts = pa.table({"items": [[str(id)] * (id % 3) for id in range(SIZE)]})
    job = {"sparse": [{"columns": ["items"], "ops": [hashed]}]}
    assert batch.values.tolist() == headrace.Transform(job, texts.schema)(texts).values.tolist()

    batch = next(headrace.Loader(config, calling("root", "x", section="dense", filter="id >= 10")))
    assert np.array_equal(batch.dense[:, 0], np.sqrt(np.arange(10, SIZE) / 2 - 5).astype("f"))


@pytest.mark.parametrize("returns", ["int64", "list<int64>"])
def test_a_block_with_nothing_to_infer_a_type_from_is_no_error(config, returns):
    blank = None if returns == "int64" else []
    define("blank", "1", lambda ids: pa.array([blank] * len(ids)), returns)
    assert next(headrace.Loader(config, calling("blank"))).lengths.tolist() == [0] * SIZE


def test_it_gets_plain_arrays_with_no_value_that_the_filter_dropped(config):
    given = []
    define("inverse", "1", lambda labels: given.append(labels) or pc.divide(12, labels))
    job = calling("inverse", "label", filter="label > 0")
    assert next(headrace.Loader(config, job)).values.tolist() == [12] * (SIZE // 2)
    assert {labels.type for labels in given} == {pa.int32()}
    assert {label for labels in given for label in labels.to_pylist()} == {1}


def test_a_function_may_reuse_the_array_that_it_returned(config):
    out = np.empty(SIZE // 2, np.int64)
    define("in_place", "1", lambda ids: np.negative(ids.to_numpy(), out=out))
    batch = next(headrace.Loader(config, calling("in_place"), threads=1))
    assert batch.values.tolist() == [-id for id in range(SIZE)]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("raises", "ValueError: no luck"),
        ("too_short", "returned 299 values for 300 rows"),
        ("mistyped", "returned float64, but declared int64"),
        ("forgets_to_return", "returned a NoneType, not an array"),
    ],
)
def test_a_fault_fails_its_job_alone_and_says_where(config, name, cause):
    other = headrace.Loader(config, JOB)
    schema = pa.schema({"id": pa.int64()})
    for compute in (
        lambda: next(headrace.Loader(config, calling(name))),
        lambda: headrace.Transform(calling(name), schema)({"id": list(range(300))}),
    ):
        with pytest.raises(headrace.HeadraceError) as failure:
            compute()
        for part in (f"`{name}` (version 1)", cause, "example_operators.py", f"in {name}"):
            assert part in str(failure.value)
    assert read(other) == list(range(SIZE))


def test_mistakes_in_a_definition_or_a_name_are_refused(config):
    with pytest.raises(headrace.InvalidError, match='unknown type "int"; use one of'):
        headrace.operator(returns="int")
    with pytest.raises(headrace.InvalidError, match="`version` is a string"):
        headrace.operator(returns="int64", version=1.10)
    with pytest.raises(headrace.InvalidError, match=r"already, by example_operators\.scaled"):
        define("scaled", "1")
    with pytest.raises(headrace.InvalidError, match=r"did you mean `scaled`.*import"):
        headrace.Loader(config, calling("scalde"))


def test_cursors_marks_and_recipes_refuse_another_version(config):
    define("revised", "1")
    job = calling("revised", batch_size=10)
    loader = headrace.Loader(config, job)
    next(loader)
    loader.mark("revised")
    assert next(headrace.Loader.replay(config, "revised")).values.tolist() == list(range(10))

    define("revised", "2", pc.negate)
    with pytest.raises(headrace.InvalidError, match=r"sparse\.id"):
        headrace.Loader(config, job).load_state_dict(loader.state_dict())
    with pytest.raises(headrace.InvalidError, match="another version of an operator"):
        headrace.Loader.replay(config, "revised")
    with pytest.raises(headrace.InvalidError, match=r"version 1 of .* `revised`, but .* version 2"):
        headrace.Transform.from_recipe(loader.recipe())
    # The loader that was open goes on as it began.
    assert [id for batch in loader for id in batch.values] == list(range(10, SIZE))


def test_a_stored_recipe_of_format_2_opens():
    recipe = (ROOT / "tests" / "recipes" / "format-2.bin").read_bytes()
    assert recipe[8] == 2
    assert headrace.Transform.from_recipe(recipe)(rows([7])).values.tolist() == [22]


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_a_checkpoint_is_served_with_its_version_and_migrated_from_it(config, tmp_path):
    import torch

    from headrace.torch import Checkpointer, Follower

    define("served", "1")
    job = calling("served", then=[{"op": "modulo", "buckets": 8}], batch_size=4)
    model = torch.nn.ModuleDict({"id": torch.nn.EmbeddingBag(8, 2)})
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = headrace.Loader(config, job)
    checkpointer = Checkpointer(tmp_path, loader, model, optimizer)
    checkpointer.step(next(loader).cursor)
    checkpointer.save()
    follower = Follower(tmp_path, model)
    follower.refresh()
    for transform in (follower.transform, headrace.Transform.from_checkpoint(tmp_path)):
        assert transform(rows([11])).values.tolist() == [3]

    define("served", "2", pc.negate)
    with pytest.raises(headrace.InvalidError, match="trained with version 1"):
        Follower(tmp_path, model).refresh()
    new = headrace.Loader(config, job).recipe()
    changes = headrace._native.Transform.compare_recipes(loader.recipe(), new)
    assert "`id` has other inputs, operators or options" in changes


PROGRAM = """
import os, signal, sys, threading
import pyarrow as pa, pyarrow.compute, headrace

# A shell ignores it in a job that it starts in the background.
signal.signal(signal.SIGINT, signal.default_int_handler)
entered = threading.Event()

@headrace.operator(returns="int64")
def spins(ids):
    print("in the operator", flush=True)
    entered.set()
    while True:
        pa.compute.sqrt(ids)

@headrace.operator(returns="int64")
def same(ids):
    return ids.to_numpy()

def job(name):
    return {"sparse": [{"columns": ["id"], "ops": [{"op": "call", "name": name}]}]}

def stuck_loader():
    loader = headrace.Loader(sys.argv[1], job("spins"))
    while not entered.wait(0.01):
        loader.poll()
    return loader
"""


def start(config, ending):
    command = [sys.executable, "-c", PROGRAM + textwrap.dedent(ending), config]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(program):
    try:
        return program.communicate(timeout=60)
    finally:
        program.kill()


@pytest.mark.parametrize(
    "ending",
    [
        "loader = stuck_loader()",
        "stuck_loader().close()",
        """
        loader = stuck_loader()
        if os.fork() == 0:
            sys.exit(len(next(headrace.Loader(sys.argv[1], job("same")))) != 600)
        sys.exit(os.wait()[1] != 0)
        """,
    ],
    ids=["exit", "close", "fork"],
)
def test_a_program_ends_cleanly_while_a_thread_is_in_an_operator(config, ending):
    program = start(config, ending)
    _, errors = finish(program)
    assert (program.returncode, "Traceback" in errors) == (0, False), errors


def test_a_fork_waits_for_a_call_that_is_under_way(config):
    ending = """
        forking, returned = threading.Event(), []
        os.register_at_fork(before=forking.set)

        @headrace.operator(returns="int64")
        def waits(ids):
            entered.set()
            returned.append(forking.wait())
            return ids

        transform = headrace.Transform(job("waits"), pa.schema({"id": pa.int64()}))
        threading.Thread(target=transform, args=[[{"id": 1}]]).start()
        entered.wait()
        if os.fork() == 0:
            os._exit(not returned)
        sys.exit(os.wait()[1] != 0)
    """
    program = start(config, ending)
    _, errors = finish(program)
    assert program.returncode == 0, errors


@pytest.mark.parametrize(
    "ending",
    [
        "next(headrace.Loader(sys.argv[1], job('spins')))",
        "headrace.Transform(job('spins'), pa.schema({'id': pa.int64()}))([{'id': 1}])",
    ],
    ids=["loader", "transform"],
)
def test_ctrl_c_interrupts_a_wait_for_an_operator(config, ending):
    program = start(config, ending)
    assert program.stdout.readline()
    os.kill(program.pid, signal.SIGINT)
    _, errors = finish(program)
    assert program.returncode == -signal.SIGINT
    assert errors.rstrip().endswith("KeyboardInterrupt"), errors
