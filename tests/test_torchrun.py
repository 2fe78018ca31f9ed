"""Several ranks under `torchrun`: the retraining example, and how ranks agree on checkpoints."""

import re
import tomllib
from contextlib import contextmanager, suppress

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from numbered_table import CONFIG, NumberedTable
from small_trainer import saved_tensors

import headrace
from examples.retrain_dlrm import JOB_DEFAULTS, Ranker, read_holdout
from headrace.torch import list_checkpoints, load_model
from testbed.checkout import BINARY, EXAMPLES, ROOT
from testbed.process import Process, free_port, wait_for
from testbed.traffic import COLUMNS, Traffic

pytestmark = pytest.mark.timeout(900)

JOB = {
    "name": "sharded",
    "batch_size": 64,
    "filter": "I2 >= 0",
    "shuffle_seed": 3,
    "labels": [{"columns": ["click"]}],
    "dense": [{"columns": ["I*"], "ops": [{"op": "clamp", "min": 0}, {"op": "log1p"}]}],
    "sparse": [{"columns": ["C1", "C2", "C3", "C19"], "ops": [{"op": "hash", "buckets": 101}]}],
}


@contextmanager
def torchrun(ranks, log, *arguments):
    """Leaving the block is kill -9 for the launcher and for each rank."""
    launcher = [BINARY.with_name("torchrun"), f"--nproc-per-node={ranks}"]
    loopback = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--local-addr=127.0.0.1"]
    env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    run = Process("torchrun", [*launcher, *loopback, *arguments], log, env=env)
    run.spawn()
    try:
        yield run
    finally:
        if run.running():
            children = psutil.Process(run.pid).children(recursive=True)
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            run.kill()


def reported(run, pattern):
    def search():
        run.check_running()
        return re.search(pattern, run.output())

    return wait_for(search, pattern, timeout=300)


def saved_state(checkpoint):
    """The model's tensors by key; Adam's counts of steps; and the fused optimiser's sums."""
    tensors = saved_tensors(checkpoint.path.parent, checkpoint)
    model = {name[6:]: value for name, value in tensors.items() if name.startswith("model.")}
    steps = {int(value) for name, value in tensors.items() if name.endswith(".step")}
    sums = {name: value for name, value in tensors.items() if name.endswith(".momentum1")}
    return tensors, model, steps, sums


def marked(service, folder, position):
    """The checkpoint at that position, once it and its mark are durable."""
    last = list_checkpoints(folder)[-1]
    with suppress(headrace.InvalidError):
        headrace.Loader.replay(service.url, last.mark).close()
        return last if last.position == position else None


def positions(loader):
    with loader:
        return [position for batch in loader for position in batch.positions.tolist()]


def test_the_example_survives_kills_changes_world_size_and_follows_the_head(make_project, tmp_path):
    project = make_project({"table": {"name": "clicks"}, "columns": COLUMNS})
    traffic = Traffic()
    for part in range(3):
        pq.write_table(pa.table(traffic.rows(2200)), tmp_path / f"{part}.parquet")
        project.run("import", tmp_path / f"{part}.parquet")
    service = project.serve()
    bounded = project.write("bounded.toml", {**JOB, "follow": False})
    following = project.write("following.toml", JOB)
    steady, killed = tmp_path / "steady", tmp_path / "killed"

    def example(ranks, job, folder, *options):
        log = tmp_path / f"run-{len(list(tmp_path.glob('run-*')))}.log"
        script = EXAMPLES / "retrain_dlrm.py"
        return torchrun(ranks, log, script, service.url, job, folder, *options)

    with example(2, bounded, steady) as run:
        assert run.wait(300) == 0, run.output()
    expected = list_checkpoints(steady)[-1]

    # Never idle, this run cannot finish: its pipeline holds on to the last batches.
    eager = ["--min-interval=0", "--overhead=1"]
    with example(2, following, killed, *eager, "--idle-after=3600") as run:
        reported(run, "checkpoint 1 ")
        wait_for(lambda: list_checkpoints(killed), "a checkpoint to be durable")
    midway = list_checkpoints(killed)[-1]
    assert 0 < midway.steps < expected.steps
    with example(2, bounded, killed, *eager) as run:
        assert run.wait(300) == 0, run.output()
        assert f"resumed from checkpoint {midway.number}," in run.output()
    resumed = list_checkpoints(killed)[-1]
    assert (resumed.steps, resumed.position) == (expected.steps, expected.position)
    before, _, _, earlier_sums = saved_state(resumed)
    torch.testing.assert_close(before, saved_state(expected)[0], rtol=0, atol=0)

    # One rank takes over from two, and is at the head when new rows come.
    following = project.write("following.toml", {**JOB, "max_wait": "100ms"})
    with example(1, following, killed, "--idle-after=0.5") as run:
        reported(run, "resumed from")
        with headrace.Producer(service.url) as producer:
            producer.send(traffic.rows(300))
        service.wait_for_rows(6900)
        job = JOB_DEFAULTS | tomllib.loads(bounded.read_text())
        to_train = positions(headrace.Loader(service.url, job))
        holdout = reported(run, rf"row {to_train[-1]} +holdout of (\d+) rows: .* AUC (\S+)")
        last = wait_for(lambda: marked(service, killed, to_train[-1]), "the last checkpoint's mark")
    assert positions(headrace.Loader.replay(service.url, last.mark)) == to_train
    assert 0.03 < int(holdout[1]) / len(to_train) < 0.07
    assert float(holdout[2]) > 0.55

    # Both optimisers went on from the state that two ranks left.
    _, weights, steps, sums = saved_state(last)
    assert steps == {last.steps}
    assert len(sums) == 4
    for name, earlier in earlier_sums.items():
        assert earlier.sum() > 0
        assert (sums[name] >= earlier).all()

    with headrace.Loader(service.url, JOB) as features:
        unsharded = Ranker(features)
    load_model(killed, unsharded)
    torch.testing.assert_close(dict(unsharded.state_dict()), weights, rtol=0, atol=0)


def test_the_example_takes_its_holdout_from_the_rows_that_retention_has_left(make_project):
    table = NumberedTable(make_project(CONFIG)).add(200, 200)
    job = JOB_DEFAULTS | {"labels": [{"columns": ["label"]}], "sparse": [{"columns": ["id"]}]}

    def holdout():
        batches = read_holdout(str(table.config), job, 349, torch.device("cpu"))
        return [position for batch in batches for position in batch.positions.tolist()]

    before = holdout()
    assert before[0] < 200 <= before[-1] < 350
    table.project.run("upkeep", env={"HEADRACE__UPKEEP__RETAIN_SIZE": "1B"})
    assert holdout() == [position for position in before if position >= 200]


def test_ranks_save_together_or_fail_together(make_project, tmp_path):
    table = NumberedTable(make_project(CONFIG)).add(160)
    script = ROOT / "tests" / "checkpointing_rank.py"
    with torchrun(2, tmp_path / "run.log", script, table.config, tmp_path) as run:
        assert run.wait(300) == 0, run.output()


def test_a_sharded_chain_restores_at_another_world_size_and_is_served(make_project, tmp_path):
    table = NumberedTable(make_project(CONFIG)).add(8000)
    script = ROOT / "tests" / "sharded_rank.py"
    for ranks in (2, 1):
        with torchrun(ranks, tmp_path / f"{ranks}.log", script, table.config, tmp_path) as run:
            assert run.wait(300) == 0, run.output()
            assert "whole, because" not in run.output(), run.output()
