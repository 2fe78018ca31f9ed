"""The examples, from a table to a served prediction."""

import json
import re
import subprocess
import sys
import urllib.error
import urllib.request

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from test_torchrun import torchrun

import headrace
from testbed.checkout import EXAMPLES
from testbed.process import Process, free_port, wait_for

COLUMNS = {
    "click": "int32",
    "buy": "int32",
    "price": "float32",
    "seen": "list<int64>",
    "dwell": "list<float32>",
}
WEIGHTED = [{"op": "weights", "from": "dwell"}, {"op": "hash", "buckets": 53}]
JOB = {
    "batch_size": 64,
    "follow": False,
    "split": {"key": "_position", "holdout": 0.2, "part": "train"},
    "labels": [{"columns": ["click", "buy"]}],
    "dense": [{"columns": ["price"]}],
    "sparse": [{"columns": ["seen"], "ops": WEIGHTED}],
}


def visits(count):
    """Only the weights tell whether a row is clicked, and only clicked rows have a `buy` label."""
    draw = np.random.default_rng(0)
    clicks, prices = draw.integers(2, size=count), draw.random(count)
    return pa.table(
        {
            "click": clicks,
            "buy": pa.array((prices < 0.5).astype(int), mask=clicks == 0),
            "price": prices,
            "seen": [[1, 2]] * count,
            "dwell": [[3.0, 0.1] if click else [0.1, 3.0] for click in clicks],
        }
    )


def post(port, body):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/score", body.encode(), timeout=60) as response:
        return json.load(response)


def test_the_server_gives_the_sharded_trainers_scores_with_two_labels_and_weights(
    make_project, tmp_path
):
    project = make_project({"table": {"name": "visits"}, "columns": COLUMNS})
    pq.write_table(visits(3000), tmp_path / "visits.parquet")
    project.run("import", tmp_path / "visits.parquet")
    folder, job, port = tmp_path / "model", project.write("job.toml", JOB), free_port()
    command = [sys.executable, EXAMPLES / "serve_dlrm.py", folder, "--port", port]
    server = Process("server", command, tmp_path / "server.log")
    server.spawn()
    try:
        script = EXAMPLES / "retrain_dlrm.py"
        with torchrun(1, tmp_path / "run.log", script, project.config, job, folder) as run:
            assert run.wait(300) == 0, run.output()
        pattern = r"checkpoint (\d+) .* row (\d+) .* click loss (\S+) .* buy loss (\S+)"
        number, last_row, *losses = re.findall(pattern, run.output())[-1]
        holdout = {"split": JOB["split"] | {"part": "holdout"}, "end": int(last_row) + 1}
        with headrace.Loader(project.config, holdout | {"passthrough": ["*"]}) as loader:
            rows = next(loader).passthrough

        def latest_reply():
            server.check_running()
            reply = "listening" in server.output() and post(port, json.dumps(rows.to_pylist()))
            return reply and reply["checkpoint"] == int(number) and reply

        scores = wait_for(latest_reply, "the last checkpoint", timeout=120)["scores"]
        with pytest.raises(urllib.error.HTTPError) as refusal:
            post(port, '[{"price": "cheap"}]')
        assert refusal.value.code == 400 and "price" in json.load(refusal.value)["error"]
    finally:
        server.kill()

    for name, trainers_loss in zip(["click", "buy"], losses, strict=True):
        labels = rows[name].to_numpy(zero_copy_only=False)
        likelihood = np.where(labels == 1, scores[name], 1 - np.array(scores[name]))
        served_loss = -np.log(likelihood[~np.isnan(labels)]).mean()
        assert served_loss == pytest.approx(float(trainers_loss), abs=2e-4)
    assert float(losses[0]) < 0.2, "the weights were learnt from"


def test_the_sequence_model_goes_from_the_retail_log_to_a_served_prediction(
    make_project, shared_data
):
    project = make_project((EXAMPLES / "retail" / "headrace.toml").read_text())
    log = pq.read_table(shared_data / "online-retail" / "purchases.parquet")
    pq.write_table(log.slice(0, 100_000), project.folder / "purchases.parquet")
    project.run("import", "purchases.parquet")
    options = ["--recommend", "17850", "--features", project.serve().url]
    script, job = EXAMPLES / "train_sequence.py", EXAMPLES / "retail" / "job.toml"
    result = subprocess.run(
        [sys.executable, script, project.config, job, *options], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr

    quality, _, *recommended = result.stdout.splitlines()
    # Ten of some 3,000 items at random would be a hit 0.003 of the time.
    assert float(re.search(r"HR@10 (\S+)", quality)[1]) > 0.03
    assert len(recommended) == 5
    assert {line.split()[0] for line in recommended} <= set(log["StockCode"].to_pylist())
