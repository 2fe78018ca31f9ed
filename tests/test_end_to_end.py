"""Real logs through `send`, RocksDB, Kafka, the table, a master and two workers, into Python."""

import csv
import re
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pytest
from numpy_reference import sigrid_hash

import headrace
from testbed.checkout import EXAMPLES, ROOT


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def column(rows, name, parse=float):
    return np.array([parse(row[name]) for row in rows])


@pytest.fixture
def load_through_kafka(make_project, kafka_section):
    """Sends a file through one process per role, and returns the job's batches."""

    def load(file, rows, table, columns, job):
        # One partition, so that the table's order is the file's.
        kafka = {**kafka_section, "partitions": 1}
        project = make_project({"table": table, "columns": columns, "kafka": kafka})
        ingest = project.start("ingest")
        project.start("compact")
        master = project.start_readers(workers=2)
        project.run("send", file, "--to", ingest.url)
        master.wait_for_rows(rows)
        with headrace.Loader(master.url, job) as loader:
            return list(loader)

    return load


def assert_batches_equal(batches, batch_size, positions, labels, dense, sparse):
    """Every tensor of every batch, against whole columns with one id a row."""
    assert len(batches) == -(-len(positions) // batch_size)
    for step, batch in enumerate(batches):
        rows = slice(step * batch_size, (step + 1) * batch_size)
        assert list(batch.keys) == list(sparse)
        assert batch.label_mask.all()
        expected = {
            "positions": positions[rows],
            "labels": labels[rows, None].astype(np.float32),
            "values": np.concatenate([ids[rows] for ids in sparse.values()]),
            "lengths": np.ones(len(sparse) * len(positions[rows]), np.int32),
        }
        for name, array in expected.items():
            np.testing.assert_array_equal(getattr(batch, name), array, name, strict=True)
        # Logarithms may differ in their last bit between libraries.
        expected_dense = np.column_stack(dense)[rows].astype(np.float32)
        np.testing.assert_allclose(batch.dense, expected_dense, rtol=2.5e-7, strict=True)


def test_the_reference_hash_gives_torcharrows_published_values():
    published = [6, 60, 54, 54, 9, 4, 91, 11, 67, 79, 2, 25, 92, 98, 83, 66, 2]
    assert sigrid_hash(range(17), 100).tolist() == published


def test_movielens_arrives_as_numpy_computes_it(load_through_kafka, shared_data):
    file = shared_data / "movielens" / "ratings.csv"
    rows = read_csv(file)
    batches = load_through_kafka(
        file,
        len(rows),
        {"name": "ratings", "event_time": "timestamp"},
        {"userId": "int64", "movieId": "int64", "rating": "float32", "timestamp": "timestamp"},
        {
            "name": "liked",
            "batch_size": 4096,
            "filter": "rating <> 3 AND movieId BETWEEN 2 AND 150000",
            "passthrough": ["timestamp"],
            "labels": [{"name": "liked", "expr": "rating >= 4"}],
            "dense": [{"columns": ["rating"], "ops": [{"op": "clamp", "min": 1}, {"op": "log1p"}]}],
            "sparse": [
                {"columns": ["userId"]},
                {"columns": ["movieId"], "ops": [{"op": "hash", "buckets": 10007, "salt": 5}]},
            ],
        },
    )

    def keeps(row):
        return float(row["rating"]) != 3 and 2 <= int(row["movieId"]) <= 150_000

    positions = np.flatnonzero([keeps(row) for row in rows])
    kept = [rows[position] for position in positions]
    ratings = column(kept, "rating")
    sparse = {
        "userId": column(kept, "userId", int),
        "movieId": sigrid_hash([int(row["movieId"]) for row in kept], 10007, salt=5),
    }
    assert_batches_equal(
        batches, 4096, positions, ratings >= 4, [np.log1p(ratings.clip(1))], sparse
    )
    times = [time for batch in batches for time in batch.passthrough["timestamp"].to_pylist()]
    assert times == [datetime.fromtimestamp(int(row["timestamp"]), UTC) for row in kept]


def test_open_bandit_arrives_as_numpy_computes_it(load_through_kafka, shared_data):
    file = shared_data / "open-bandit" / "random_men.csv"
    rows = read_csv(file)
    users = [f"user_feature_{n}" for n in range(4)]
    affinities = [f"user-item_affinity_{n}" for n in range(34)]
    batches = load_through_kafka(
        file,
        len(rows),
        {"name": "impressions", "event_time": "timestamp"},
        {
            "timestamp": "timestamp",
            **dict.fromkeys(["item_id", "position", "click"], "int32"),
            "propensity_score": "float64",
            **dict.fromkeys(users, "string"),
            **dict.fromkeys(affinities, "float32"),
        },
        {
            "name": "ctr",
            "batch_size": 1000,
            "id_type": "int32",
            "filter": "position IN (1, 3) OR click = 1",
            "passthrough": ["timestamp"],
            "labels": [{"columns": ["click"]}],
            "dense": [
                {"columns": ["propensity_score"]},
                {"columns": ["user-item_*"], "ops": [{"op": "log1p"}]},
            ],
            "sparse": [
                {"columns": ["item_id", "user_feature_*"], "ops": [{"op": "hash", "buckets": 997}]}
            ],
        },
    )

    positions = np.flatnonzero([row["position"] != "2" or row["click"] == "1" for row in rows])
    kept = [rows[position] for position in positions]
    dense = [column(kept, "propensity_score"), *(np.log1p(column(kept, n)) for n in affinities)]
    ids = {"item_id": [int(row["item_id"]) for row in kept]}
    ids |= {name: [row[name] for row in kept] for name in users}
    sparse = {name: sigrid_hash(values, 997).astype(np.int32) for name, values in ids.items()}
    assert_batches_equal(batches, 1000, positions, column(kept, "click"), dense, sparse)
    times = [time for batch in batches for time in batch.passthrough["timestamp"].to_pylist()]
    assert times == [datetime.fromisoformat(row["timestamp"]) for row in kept]


def run_python(*arguments):
    result = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_example_dlrm_learns_movielens_in_one_pass(make_project, shared_data):
    project = make_project((EXAMPLES / "movielens" / "headrace.toml").read_text())
    project.run("import", shared_data / "movielens" / "ratings.csv", "--order-by", "timestamp")

    job = EXAMPLES / "movielens" / "job.toml"
    output = run_python(EXAMPLES / "train_dlrm.py", project.config, job)

    auc = re.search(r"second half of 100,836 rows: .* AUC (\S+)", output)
    assert float(auc[1]) >= 0.70


def test_the_demo_trains_on_every_row_and_learns_the_hidden_model():
    output = run_python("-m", "testbed.demo", "--seconds", "4", "--rate", "10000")

    *_, last_report, _, trained, served = output.splitlines()
    assert "all 40,000 rows" in trained
    assert float(last_report.split()[7]) > 0.62
    assert float(served.split()[-1]) > 0.62
