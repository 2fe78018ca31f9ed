"""A sharded DLRM that is killed and resumed ends with the weights of one that never stopped."""

import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from testbed.checkout import ROOT
from testbed.process import free_port
from testbed.traffic import COLUMNS, Traffic

JOB = {
    "name": "sharded",
    "batch_size": 64,
    "filter": "I2 >= 0",
    "shuffle_seed": 3,
    "labels": [{"columns": ["click"]}],
    "dense": [{"columns": ["I*"], "ops": [{"op": "clamp", "min": 0}, {"op": "log1p"}]}],
    "sparse": [{"columns": ["C1", "C2", "C3", "C19"], "ops": [{"op": "hash", "buckets": 101}]}],
}


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--local-addr=127.0.0.1"]
    return subprocess.run(
        [*launcher, *loopback, "-m", "testbed.sharded_dlrm", *arguments],
        cwd=ROOT,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def latest(folder):
    return json.loads((folder / "latest").read_text())


def weights(folder, step):
    dcp_to_torch_save(folder / f"step-{step}", folder / "weights.pt")
    return torch.load(folder / "weights.pt")


def test_killed_and_resumed_twice_gives_the_same_weights(make_project, tmp_path):
    project = make_project({"table": {"name": "clicks"}, "columns": COLUMNS})
    traffic = Traffic()
    for part in range(3):
        pq.write_table(pa.table(traffic.rows(1100)), tmp_path / f"{part}.parquet")
        project.run("import", tmp_path / f"{part}.parquet")
    source = [project.start_readers(workers=2).url, project.write("job.toml", JOB)]
    steady, interrupted = tmp_path / "steady", tmp_path / "interrupted"

    run = torchrun(*source, steady)
    assert run.returncode == 0, run.stdout

    for killed_at, checkpoint in [(8, 5), (17, 15)]:
        run = torchrun(*source, interrupted, f"--kill-at={killed_at}")
        assert "loader ahead of the model: True" in run.stdout, run.stdout
        assert run.returncode != 0
        assert latest(interrupted)["step"] == checkpoint
    run = torchrun(*source, interrupted)
    assert run.returncode == 0, run.stdout

    steps = latest(steady)["step"]
    assert latest(interrupted)["step"] == steps > 20
    expected, earlier = weights(steady, steps), weights(steady, 20)
    torch.testing.assert_close(weights(interrupted, steps), expected, rtol=0, atol=0)
    assert not any(torch.equal(earlier[name], expected[name]) for name in expected)
