"""`headrace fit`, and the way from its artifact to workers and to serving."""

import json
import stat
import tomllib
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace

ROWS = 60_000
CONFIG = {
    "table": {"name": "shop"},
    "columns": {"click": "int32", "item": "int64", "price": "float32"},
}
JOB = """\
# The user's own words.
batch_size = 100000
filter = "price < 900"

[[labels]]
columns = ["click"]

[[dense]]
columns = ["price"]
ops = [{ op = "log1p" }, { op = "normalize" }]

[[sparse]]
columns = ["item"]
ops = [{ op = "vocabulary", min_count = 2 }]

[[sparse]]
columns = ["price"]
ops = [{ op = "bucketize", quantiles = 4 }]
"""


def make_rows():
    random = np.random.default_rng(1)
    return pa.table(
        {
            "click": random.integers(0, 2, ROWS, np.int32),
            "item": random.integers(0, 80_000, ROWS) * 1_000_000_007,
            "price": random.uniform(0, 1000, ROWS).astype(np.float32),
        }
    )


@pytest.fixture
def shop(make_project):
    project = make_project(CONFIG)
    for part, rows in enumerate(make_rows().to_batches(25_000)):
        pq.write_table(pa.table(rows), project.folder / f"{part}.parquet")
        project.run("import", f"{part}.parquet")
    project.write("job.toml", JOB)
    return project


def fit(project, *arguments):
    return json.loads(project.run("fit", "job.toml", "--json", *arguments).stdout)


def only_batch(source, project):
    with headrace.Loader(source, project.folder / "job.toml") as loader:
        (batch,) = loader
    return batch


def test_fitted_features_match_numpy_on_remote_workers(shop):
    start, end = 1_000, 40_000
    report = fit(shop, "--start", str(start), "--end", str(end))
    batch = only_batch(shop.start_readers(workers=1).url, shop)

    rows = make_rows()
    item, price = rows["item"].to_numpy(), rows["price"].to_numpy().astype(np.float64)
    kept = price < 900
    seen = kept & (np.arange(ROWS) >= start) & (np.arange(ROWS) < end)
    counts = Counter(item[seen].tolist())
    ranked = sorted((i for i in counts if counts[i] >= 2), key=lambda i: (-counts[i], i))
    vocabulary = {i: rank + 1 for rank, i in enumerate(ranked)}
    borders = np.quantile(price[seen], [0.25, 0.5, 0.75], method="inverted_cdf")
    logs = np.log1p(price)

    assert (report["rows"], report["sizes"]) == (seen.sum(), {"item": len(ranked) + 1})
    items, bands = batch.values.reshape(2, -1)
    assert items.tolist() == [vocabulary.get(i, 0) for i in item[kept].tolist()]
    np.testing.assert_array_equal(bands, np.searchsorted(borders, price[kept]))
    normalized = (logs[kept] - logs[seen].mean()) / logs[seen].std()
    np.testing.assert_allclose(batch.dense[:, 0], normalized, rtol=1e-6, atol=1e-9)


def test_the_job_is_pinned_and_less_memory_changes_nothing(shop):
    roomy = fit(shop)
    text = (shop.folder / "job.toml").read_text()
    assert text.startswith(JOB)
    assert tomllib.loads(text)["artifact"] == {"hash": roomy["hash"], "sizes": roomy["sizes"]}

    tight = fit(shop, "--memory", "1MiB")
    assert (roomy["passes"], tight["passes"] > 2) == (1, True)
    assert (shop.folder / "job.toml").read_text() == text


def test_the_export_serves_the_same_bits_and_only_it_is_readable(shop):
    pinned = fit(shop, "--end", "30000")
    exported = fit(shop, "--export", "features.fit")
    assert (exported["hash"], exported["passes"]) == (pinned["hash"], 0)

    artifact = shop.folder / "features.fit"
    trained = only_batch(shop.config, shop)
    rows = make_rows().take(trained.positions).drop_columns("click")
    served = headrace.Transform(shop.folder / "job.toml", rows.schema, artifact=artifact)(rows)
    for name in ("dense", "values", "lengths"):
        assert getattr(served, name).tobytes() == getattr(trained, name).tobytes()

    commonest = rows["item"][int(np.argmax(served.values[: len(rows)] == 1))].as_py()
    (stored,) = (shop.folder / "table").rglob(pinned["hash"])
    assert commonest.to_bytes(8, "little") in artifact.read_bytes()
    assert commonest.to_bytes(8, "little") not in stored.read_bytes()
    assert stat.S_IMODE(artifact.stat().st_mode) == 0o600


def test_a_job_that_is_unfitted_or_changed_is_told_to_fit(shop):
    with pytest.raises(ValueError, match="headrace fit"):
        only_batch(shop.config, shop)

    fit(shop)
    job = shop.folder / "job.toml"
    job.write_text(job.read_text().replace("min_count = 2", "min_count = 3"))
    with pytest.raises(Exception, match="changed since the job was fitted"):
        only_batch(shop.config, shop)
    result = shop.run("fit", "job.toml", "--export", "features.fit", check=False)
    assert "changed since the job was fitted" in result.stderr
    assert not (shop.folder / "features.fit").exists()


@pytest.mark.parametrize(
    ("job", "arguments", "message"),
    [
        ('dense = [{ columns = ["price"] }]', [], "nothing needs fitting"),
        (JOB.replace("< 900", "< 0"), [], "keeps no row"),
        (JOB, ["--start", "latest"], "there are no rows"),
        (JOB, ["--start", "yesterday"], "RFC 3339"),
        (JOB, ["--export", "job.toml"], "would overwrite"),
    ],
    ids=["no fitted operator", "empty filter", "empty range", "bad time", "export over job"],
)
def test_a_fit_that_cannot_be_done_says_why_and_changes_nothing(shop, job, arguments, message):
    path = shop.write("job.toml", job)
    result = shop.run("fit", "job.toml", *arguments, check=False)
    assert result.returncode != 0
    assert message in result.stderr
    assert path.read_text() == job
