"""Operators as a Python user meets them, against NumPy and the standard library.

Each operator's edge cases are in the `transform` crate's property tests.
"""

import re
import tomllib
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace
from testbed.checkout import ROOT
from testbed.project import Project

ROWS = 50_000
COLUMNS = {
    "ts": "timestamp",
    "click": "int32",
    "user_id": "int64",
    "item": "int64",
    "age": "int32",
    "price": "float32",
    "country": "string",
    "I1": "float64",
    "C1": "string",
    "history": "list<int64>",
    "dwell": "list<float32>",
}


def make_rows():
    random = np.random.default_rng(1)
    offsets = np.concatenate([[0], random.integers(0, 5, ROWS).cumsum()])
    return pa.table(
        {
            "ts": pa.array(random.integers(0, 17 * 10**14, ROWS), pa.timestamp("us", "UTC")),
            "click": (random.random(ROWS) < 0.1).astype(np.int32),
            "user_id": random.integers(0, 2_000, ROWS),
            "item": random.integers(-20, 20, ROWS),
            "age": random.integers(10, 80, ROWS, np.int32),
            "price": random.lognormal(0, 3, ROWS).astype(np.float32),
            "country": random.choice(["de", "fr", "jp"], ROWS),
            "I1": random.lognormal(0, 20, ROWS),
            "C1": [f"{n:08x}" for n in random.integers(0, 500, ROWS)],
            "history": pa.ListArray.from_arrays(offsets, random.integers(-20, 20, offsets[-1])),
            "dwell": pa.ListArray.from_arrays(offsets, random.random(offsets[-1], np.float32)),
        }
    )


@pytest.fixture(scope="module")
def rows():
    return make_rows()


@pytest.fixture(scope="module")
def load(tmp_path_factory, rows):
    """`load(**job)`: all the job's rows, as one batch."""
    config = {"table": {"name": "shop"}, "columns": COLUMNS}
    with Project(tmp_path_factory.mktemp("operators"), config) as project:
        pq.write_table(rows, project.folder / "rows.parquet")
        project.run("init")
        project.run("import", "rows.parquet")

        def only_batch(**job):
            with headrace.Loader(project.config, {**job, "batch_size": ROWS}) as loader:
                (batch,) = loader
            return batch

        yield only_batch


@pytest.mark.parametrize(
    ("op", "formula"),
    [
        ({"op": "log1p"}, np.log1p),
        ({"op": "log", "offset": 3}, lambda x: np.log(x + 3)),
        ({"op": "box_cox", "lambda": 0.25}, lambda x: (x**0.25 - 1) / 0.25),
        ({"op": "logit", "eps": 0.01}, lambda x: -np.log(1 / x.clip(0.01, 0.99) - 1)),
    ],
    ids=["log1p", "log", "box_cox", "logit"],
)
def test_logarithms_are_within_one_ulp_of_numpys(load, rows, op, formula):
    batch = load(dense=[{"columns": ["price", "I1"], "ops": [op]}])
    x = np.stack([rows["price"].to_numpy(), rows["I1"].to_numpy()], axis=1)
    expected = formula(x).astype(np.float32)
    np.testing.assert_array_max_ulp(batch.dense, expected, maxulp=1)
    assert (batch.dense == expected).mean() > 0.9999


def test_hour_and_weekday_follow_the_zone(load, rows):
    zone = "America/Sao_Paulo"
    fields = ["hour", "weekday"]
    batch = load(
        dense=[{"name": f, "columns": ["ts"], "ops": [{"op": f, "zone": zone}]} for f in fields]
    )
    local = [time.astimezone(ZoneInfo(zone)) for time in rows["ts"].to_pylist()]
    assert batch.dense.tolist() == [[time.hour, time.weekday()] for time in local]


def test_weights_line_up_with_values(load, rows):
    modulo = {"op": "modulo", "buckets": 7}
    weighted = [{"op": "weights", "from": "dwell"}, {"op": "last", "n": 2}, modulo]
    batch = load(
        sparse=[{"columns": ["item"], "ops": [modulo]}, {"columns": ["history"], "ops": weighted}]
    )

    recent = {
        name: [x for row in rows[name].to_pylist() for x in row[-2:]]
        for name in ("history", "dwell")
    }
    assert batch.values.tolist() == [i % 7 for i in rows["item"].to_pylist() + recent["history"]]
    assert batch.weights.tolist() == [1.0] * ROWS + recent["dwell"]
    assert batch.to_torchrec().sparse_features["history"].weights().tolist() == recent["dwell"]


def test_sample_weights_undo_the_downsampling(load, rows):
    batch = load(labels=[{"columns": ["click"]}], downsample={"rate": 0.25})
    clicks = batch.labels[:, 0]
    assert clicks.sum() == rows["click"].to_numpy().sum()
    np.testing.assert_array_equal(batch.sample_weights, np.where(clicks == 1, 1, 4))
    assert batch.sample_weights.sum() == pytest.approx(ROWS, rel=0.03)


def documented_jobs():
    return re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "job.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("text", documented_jobs(), ids=lambda text: text.split()[0])
def test_documented_jobs_run_and_serving_gives_the_same_bits(load, rows, text):
    job = {
        "labels": [{"columns": ["click"]}],
        "dense": [{"columns": ["age"]}],
        **tomllib.loads(text),
    }
    trained = load(**job)
    requests = rows.take(trained.positions).drop_columns("click")
    served = headrace.Transform(job, requests.schema)(requests)
    assert len(served) == len(trained) > 0
    for name in ("dense", "values", "lengths"):
        assert getattr(served, name).tobytes() == getattr(trained, name).tobytes()
