"""`headrace profile`, against NumPy and DuckDB."""

import json
import stat
from collections import Counter

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy_reference import sigrid_hash

import headrace
from testbed.browser import Tab, running_browser
from testbed.project import Project

DAY = 86_400_000_000
FIRST_DAY = np.datetime64("2025-01-30", "us")
ROWS_A_DAY = 2500
CONFIG = {
    "table": {"name": "shop", "event_time": "ts"},
    "columns": {
        "ts": "timestamp",
        "click": "int32",
        "price": "float32",
        "age": "float64",
        "item": "int64",
        "brand": "string",
        "seen": "list<int64>",
    },
}
JOB = {
    "name": "ctr",
    "filter": "age < 70",
    "labels": [{"columns": ["click"]}],
    "dense": [{"columns": ["price"], "ops": [{"op": "log1p"}]}, {"columns": ["age"]}],
    "sparse": [
        {"columns": ["item"], "ops": [{"op": "hash", "buckets": 3001}]},
        {"columns": ["brand"], "ops": [{"op": "vocabulary", "oov_buckets": 2}]},
        {"columns": ["seen"], "ops": [{"op": "last", "n": 6}, {"op": "modulo", "buckets": 900}]},
    ],
}


def day_of_rows(day, *, is_changed):
    """On a changed day prices are in other units, a third of brands are new, and lists are longer."""
    random, rows = np.random.default_rng(day), ROWS_A_DAY
    price = random.lognormal(3, 0.7, rows) * (1000 if is_changed else 1)
    brands = random.integers(0, 75 if is_changed else 50, rows)
    lengths = random.poisson(5 if is_changed else 2, rows)
    return pa.table(
        {
            "ts": FIRST_DAY + day * DAY + random.integers(0, DAY, rows),
            "click": (random.random(rows) < 0.1).astype("int32"),
            "price": pa.array(price.astype("float32"), mask=random.random(rows) < 0.2),
            "age": random.uniform(18, 80, rows),
            "item": random.zipf(1.2, rows) % 100_000,
            "brand": pa.array([f"b{n}" for n in brands], mask=random.random(rows) < 0.1),
            "seen": [random.integers(0, 1000, length).tolist() for length in lengths],
        }
    )


def add(project, rows):
    pq.write_table(rows, project.folder / "rows.parquet")
    project.run("import", "rows.parquet")


def profile(project, *arguments, job="job.toml"):
    report = json.loads(project.run("profile", job, "--json", *arguments).stdout)
    return report, {feature["name"]: feature for feature in report["features"]}


def true_collision_rate(ids, buckets):
    _, first = np.unique(ids, return_index=True)
    sizes = Counter(np.asarray(buckets)[first].tolist())
    return sum(size for size in sizes.values() if size > 1) / len(first)


def assert_quantiles(found, values):
    for percent in (1, 25, 50, 75, 99):
        wanted = np.quantile(values, percent / 100, method="inverted_cdf")
        assert found[f"p{percent}"] == pytest.approx(wanted, rel=1e-6)
    wanted = (values.min(), values.astype("float64").mean(), values.max())
    assert (found["min"], found["mean"], found["max"]) == pytest.approx(wanted, rel=1e-6)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Four ordinary days, on which the job is fitted and a model is marked, then two changed ones."""
    days = [day_of_rows(day, is_changed=day >= 4) for day in range(6)]
    with Project(tmp_path_factory.mktemp("shop"), CONFIG) as project:
        project.run("init")
        job = project.write("job.toml", JOB)
        add(project, pa.concat_tables(days[:4]))
        project.run("fit", "job.toml")
        with headrace.Loader(project.config, job) as loader:
            assert sum(1 for _ in loader) > 0
            loader.mark("monday")
        for day in days[4:]:
            add(project, day)
        yield project, pa.concat_tables(days)


def test_every_figure_of_every_day_is_exact_for_a_small_table(shop):
    project, rows = shop
    report, features = profile(project, "--by", "day")
    assert (report["by"], report["time_column"], report["passes"]) == ("day", "ts", 1)
    database = duckdb.connect()
    database.register("rows", rows)
    query = "SELECT DISTINCT ts::date::text FROM rows ORDER BY 1"
    dates = [date for (date,) in database.sql(query).fetchall()]
    assert [period["start"][:10] for period in features["age"]["periods"]] == dates

    for day, date in [(None, None), *enumerate(dates)]:
        found = {name: f if day is None else f["periods"][day] for name, f in features.items()}
        query = "SELECT * FROM rows WHERE age < 70 AND ($1::date IS NULL OR ts::date = $1::date)"
        kept = pa.table(database.sql(query, params=[date]))
        assert {summary["rows"] for summary in found.values()} == {len(kept)}
        assert_quantiles(found["click"]["quantiles"], kept["click"].to_numpy())
        prices = kept["price"].drop_null().to_numpy()
        assert_quantiles(found["price"]["quantiles"], np.log1p(prices.astype("float64")))
        assert found["price"]["null_share"] == pytest.approx(1 - len(prices) / len(kept))

        items = kept["item"].to_pylist()
        buckets = sigrid_hash(items, 3001)
        assert found["item"]["distinct_ids"] == len(set(buckets))
        assert found["item"]["collision_rate"] == pytest.approx(true_collision_rate(items, buckets))

        brands = kept["brand"].drop_null().to_pylist()
        unknown = np.mean([int(brand[1:]) >= 50 for brand in brands])
        assert found["brand"]["oov_rate"] == pytest.approx(unknown)
        assert found["brand"]["distinct_ids"] == (52 if unknown else 50)
        assert found["brand"]["null_share"] == pytest.approx(1 - len(brands) / len(kept))

        lists = [seen[-6:] for seen in kept["seen"].to_pylist()]
        lengths, seen = np.array([*map(len, lists)]), np.concatenate(lists).astype("int64")
        assert_quantiles(found["seen"]["list_lengths"], lengths)
        assert found["seen"]["null_share"] == pytest.approx(np.mean(lengths == 0))
        rate = true_collision_rate(seen, seen % 900)
        assert found["seen"]["collision_rate"] == pytest.approx(rate)


def test_drift_names_the_day_and_the_features_that_changed(shop):
    project, rows = shop
    _, features = profile(project, "--by", "day")
    for name, feature in features.items():
        first, *scores = (period["drift"] for period in feature["periods"])
        is_changed = name in ("price", "brand", "seen")
        assert first is None
        assert [score > 0.2 for score in scores] == [False, False, False, is_changed, False], name
        assert max(scores[:3] + scores[4:]) < 0.02, name

    report, features = profile(project, "--against", "monday", "--by", "day")
    assert (report["start"], report["end"]) == (4 * ROWS_A_DAY, 6 * ROWS_A_DAY)
    ages = rows["age"].to_numpy()
    assert features["age"]["before"]["rows"] == np.sum(ages[: 4 * ROWS_A_DAY] < 70)
    assert features["price"]["drift"] > 0.99
    assert [period["drift"] > 0.99 for period in features["price"]["periods"]] == [True, True]
    assert max(features[name]["drift"] for name in ("click", "age", "item")) < 0.02
    # 50 equally likely ids against those with a third of the rows in two more.
    before, after = np.full(52, 1 / 50), np.full(52, 1 / 75)
    before[:2], after[:2] = 0, 1 / 6
    distance = np.linalg.norm(before - after) / np.sqrt(before @ before + after @ after)
    assert features["brand"]["drift"] == pytest.approx(distance, abs=0.03)

    _, features = profile(project, "--against", "monday", "--start", "earliest", "--end", "5000")
    assert features["price"]["drift"] == 0


def test_little_memory_takes_more_passes_and_gives_the_same_profile(shop):
    project, _ = shop
    for arguments in (["--by", "hour"], ["--by", "hour", "--against", "monday", "--start", "0"]):
        ample, _ = profile(project, *arguments)
        tight, _ = profile(project, *arguments, "--memory", "1MiB")
        assert len(ample["features"][0]["periods"]) == 6 * 24
        assert tight["passes"] > 6 * ample["passes"]
        assert tight["features"] == ample["features"]


def test_sketches_of_many_ids_are_close(make_project):
    columns = {"id": "int64", "steady": "int64", "once": "int64", "x": "float64"}
    project = make_project({"table": {"name": "wide"}, "columns": columns})
    random, rows = np.random.default_rng(1), 120_000
    is_later = np.arange(rows) >= rows // 2
    ids = random.integers(0, 50_000, rows) + 50_000 * is_later
    x = random.normal(0.5 * is_later, 1)
    steady, once = random.integers(0, 50_000, rows), random.permutation(rows)
    add(project, pa.table({"id": ids, "steady": steady, "once": once, "x": x}))
    sizes = {"roomy": 5_000_011, "tight": 50_021, "tiny": 7}
    hashed = [
        {"name": name, "columns": ["id"], "ops": [{"op": "hash", "buckets": buckets}]}
        for name, buckets in sizes.items()
    ]
    sparse = [*hashed, {"columns": ["steady", "once"]}]
    project.write("job.toml", {"dense": [{"columns": ["x"]}], "sparse": sparse})
    report, features = profile(project)

    for name, size in sizes.items():
        buckets = sigrid_hash(ids.tolist(), size)
        assert features[name]["distinct_ids"] == pytest.approx(len(set(buckets)), rel=0.025)
        rate = true_collision_rate(ids, buckets)
        assert features[name]["collision_rate"] == pytest.approx(rate, abs=0.008, rel=0.01)
    for percent in (1, 25, 50, 75, 99):
        rank = np.mean(x <= features["x"]["quantiles"][f"p{percent}"])
        assert rank == pytest.approx(percent / 100, abs=0.012)
    # Normal distributions half a deviation apart have a Kolmogorov-Smirnov distance of 0.197.
    assert features["x"]["drift"] == pytest.approx(0.18, abs=0.02)
    assert features["roomy"]["drift"] > 0.9
    assert (features["steady"]["drift"], features["once"]["drift"]) == (0, 0)

    assert report["time_column"] is None
    assert profile(project, "--by", "month", "--end", "10")[0]["time_column"] == "_accept_time"


def test_weeks_months_odd_times_and_odd_numbers(make_project):
    config = {**CONFIG, "columns": {"ts": "timestamp", "x": "float64"}}
    project = make_project(config)
    times = ["1969-12-31T23:00", "2024-02-29T23:59:59", "2024-03-01", "2024-03-04", "NaT"]
    x = [1.0, np.nan, np.inf, 1e300, -2.0]
    add(project, pa.table({"ts": np.array(times, "datetime64[us]"), "x": x}))
    project.write("job.toml", {"dense": [{"columns": ["x"]}]})

    def periods(by):
        found = profile(project, "--by", by)[1]["x"]["periods"]
        return [(p["start"] and p["start"][:10], p["rows"], p["null_share"]) for p in found]

    weeks = [("1969-12-29", 1, 0), ("2024-02-26", 2, 1), ("2024-03-04", 1, 1), (None, 1, 0)]
    months = [("1969-12-01", 1, 0), ("2024-02-01", 1, 1), ("2024-03-01", 2, 1), (None, 1, 0)]
    assert (periods("week"), periods("month")) == (weeks, months)
    assert "no time" in project.run("profile", "job.toml", "--by", "week").stdout
    project.run("profile", "job.toml", "--by", "week", "--html", "odd.html")
    assert "NaN" not in (project.folder / "odd.html").read_text()


def test_the_table_has_a_line_for_each_feature_and_day(shop):
    project, _ = shop
    lines = project.run("profile", "job.toml", "--against", "monday", "--by", "day").stdout
    lines = [line.split() for line in lines.splitlines()]
    assert next(line for line in lines if line[:2] == ["price", "dense"])[2] == "1.00"
    assert sum(line[:1] == ["2025-02-03"] for line in lines) == 6


def test_the_page_has_plots_loads_nothing_and_keeps_names_as_text(shop, tmp_path):
    project, _ = shop
    name = '<img src="x" onerror="document.title=1">&amp;'
    job = (project.folder / "job.toml").read_text().replace('"ctr"', json.dumps(name))
    project.write("named.toml", job.replace('["age"] }', f'["age"], name = {json.dumps(name)} }}'))
    page = project.folder / "profile.html"
    project.run("profile", "named.toml", "--by", "day", "--html", page)
    assert stat.S_IMODE(page.stat().st_mode) == 0o600
    with running_browser(tmp_path / "browser") as browser:
        tab = Tab(browser)
        tab.open(page.as_uri())
        assert name in tab.text("h1")
        titles = tab.text("h3").splitlines()
        assert titles[0] == "price dense" and f"{name} dense" in titles and len(titles) == 6
        assert tab.text("#feature-0 figcaption").splitlines()[:2] == ["Values", "Drift by day"]
        drawn = "[...document.querySelectorAll('.line')].map(e => e.getBBox().width > 100)"
        assert set(tab.evaluate(drawn)) == {True}
        assert (tab.requests(), tab.errors()) == ([page.as_uri()], [])


@pytest.mark.parametrize(
    ("arguments", "job", "message"),
    [
        (["--by", "fortnight"], JOB, "use hour, day, week or month"),
        (["--against", "tuesday"], {"dense": [{"columns": ["age"]}]}, "tuesday"),
        (["--against", "monday", "--end", "9"], {"dense": [{"columns": ["age"]}]}, "give --start"),
        (["--html", "keys.toml"], JOB, "which is not a page"),
        (["--start", "9", "--end", "9"], {"dense": [{"columns": ["age"]}]}, "keeps no row"),
        ([], {"filter": "age < 0", "dense": [{"columns": ["age"]}]}, "keeps no row"),
        ([], {"passthrough": ["age"]}, "nothing to profile"),
        ([], JOB, "headrace fit"),
        (
            ["--by", "hour"],
            {"dense": [{"name": f"age{n}", "columns": ["age"]} for n in range(6000)]},
            "use a longer period",
        ),
    ],
)
def test_what_cannot_be_profiled_is_refused_with_a_remedy(shop, arguments, job, message):
    project, _ = shop
    project.write("bad.toml", job)
    result = project.run("profile", "bad.toml", *arguments, check=False)
    assert result.returncode != 0 and message in result.stderr
