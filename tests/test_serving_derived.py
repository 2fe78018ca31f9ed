"""`Transform(features=URL)`: a server's rows get the derived columns that training had."""

import json
import multiprocessing
import warnings

import pyarrow as pa
import pytest

import headrace
from testbed.process import free_port, wait_for

CONFIG = """
[table]
name = "shop"
event_time = "ts"

[columns]
ts = "timestamp"
user = "int64"
item = "string"
click = "int32"

[[derive.history]]
name = "clicked"
by = "user"
columns = ["item"]
where = "click = 1"
last = 3

[[derive.window]]
name = "day"
by = "item"
over = "1d"
values = { shown = "count(*)" }
"""
JOB = {
    "dense": [{"columns": ["day.shown"]}],
    "sparse": [{"columns": ["item", "clicked.item"], "ops": [{"op": "hash", "buckets": 1009}]}],
}
PAST = [
    {"ts": f"2026-03-01T00:{at:02}:00Z", "user": at % 3, "item": f"i{at % 7}", "click": at % 2}
    for at in range(40)
]
NEXT = [{"ts": "2026-03-01T01:00:00Z", "user": user, "item": f"i{user}"} for user in (0, 1, 9)]


def features_of(batch):
    return batch.dense.tolist(), batch.values.tolist(), batch.lengths.tolist()


@pytest.fixture
def shop(make_project):
    project = make_project(CONFIG)
    project.run("import", project.write("past.jsonl", "\n".join(map(json.dumps, PAST))))
    project.run("derive", "--once")
    with headrace.Loader(project.config, JOB) as loader:
        project.recipe = loader.recipe()
    return project


def test_served_features_are_those_that_the_logged_rows_get(shop):
    locks = shop.lock()
    url = shop.serve().url
    access = {"token": locks.tokens["train"], "ca_file": locks.authority.ca_file, "timeout": 60}
    schema = headrace.dataset(shop.config).schema
    unmarked = pa.schema(field.remove_metadata() for field in schema)
    transforms = [
        headrace.Transform.from_recipe(shop.recipe, features=url, **access),
        headrace.Transform(JOB, schema, features=f"{url}/v1/features", **access),
        headrace.Transform(JOB, unmarked, features=url, **access),
    ]
    forms = [NEXT, pa.Table.from_pylist(NEXT)]
    served = [features_of(transform(rows)) for transform in transforms for rows in forms]
    own = transforms[0]([NEXT[0], NEXT[1] | {"day.shown": 77}, NEXT[2]])

    stranger = access | {"token": locks.tokens["produce"]}
    with pytest.raises(headrace.InvalidError, match="train"):
        headrace.Transform.from_recipe(shop.recipe, features=url, **stranger)(NEXT)
    with pytest.raises(headrace.InvalidError, match="user"):
        transforms[0]({"item": ["i1"]})

    shop.run("import", shop.write("next.jsonl", "\n".join(map(json.dumps, NEXT))))
    with headrace.Loader(url, JOB | {"start": len(PAST)}, **access) as loader:
        (trained,) = loader
    assert trained.dense.tolist() == [[6], [6], [0]]
    assert trained.lengths.tolist() == [1, 1, 1, 3, 3, 0]
    assert served == [features_of(trained)] * 6
    assert own.dense.tolist() == [[6], [77], [0]]


def test_a_derived_column_that_is_missing_is_an_error_and_never_null(shop):
    transform = headrace.Transform.from_recipe(shop.recipe)
    whole = NEXT[0] | {"clicked.item": None, "day": {"shown": 2}}
    assert transform([whole]).dense.tolist() == [[2]]
    for rows, subject in [([whole, NEXT[1]], "row 1 has"), ({"item": ["i1"]}, "the rows have")]:
        with pytest.raises(headrace.InvalidError, match=f"{subject} no column .*features=URL"):
            transform(rows)

    away = f"http://127.0.0.1:{free_port()}"
    transform = headrace.Transform.from_recipe(shop.recipe, features=away, timeout=0.2)
    assert transform([whole]).dense.tolist() == [[2]]
    with pytest.raises(headrace.WaitTimeout, match="no derived columns came"):
        transform(NEXT)
    with pytest.raises(headrace.InvalidError, match="serves no derived columns"):
        headrace.Transform.from_recipe(shop.recipe, features=shop.start("master").url)(NEXT)


def test_another_table_is_refused_and_a_rebuild_is_reported(shop, make_project):
    other = make_project(CONFIG).start("derive")
    with pytest.raises(headrace.InvalidError, match="table"):
        headrace.Transform.from_recipe(shop.recipe, features=other.url, timeout=60)(NEXT)

    shop.run("derive", "--rebuild", "day", "--once")
    url = shop.start("derive").url
    transform = headrace.Transform.from_recipe(shop.recipe, features=url, timeout=60)
    with pytest.warns(headrace.DataWarning, match="`day.shown` has been rebuilt"):
        transform(NEXT)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_server_may_fork_after_its_first_request(shop):
    url = shop.start("derive").url
    transform = headrace.Transform.from_recipe(shop.recipe, features=url, timeout=60)
    expected = features_of(transform(NEXT))

    def serve():
        assert features_of(transform(NEXT)) == expected

    child = multiprocessing.get_context("fork").Process(target=serve, daemon=True)
    child.start()
    wait_for(lambda: not child.is_alive(), "the child to end", 60)
    assert child.exitcode == 0
    assert features_of(transform(NEXT)) == expected


def by_hand(project):
    return pa.schema(field.remove_metadata() for field in headrace.dataset(project.config).schema)


def test_a_column_that_may_be_derived_and_is_in_no_row_is_warned_of_once(shop):
    transform = headrace.Transform(JOB, by_hand(shop))
    rows = [row | {"day.shown": 1} for row in NEXT]
    with warnings.catch_warnings(action="error"):
        transform([])
        transform([rows[0] | {"clicked.item": None}, rows[1]])
    with pytest.warns(headrace.DataWarning, match=r"no row has `clicked.item`.*features=URL"):
        transform(rows)
    with warnings.catch_warnings(action="error"):
        transform(json.dumps(rows))
    with pytest.warns(headrace.DataWarning, match="no row has `day.shown`"):
        transform(json.dumps(NEXT))


FITTED = {
    "dense": [{"columns": ["day.shown"], "ops": [{"op": "normalize"}]}],
    "sparse": [
        {"columns": ["day.shown"], "ops": [{"op": "bucketize", "quantiles": 4}]},
        {"columns": ["clicked.item"], "ops": [{"op": "hash", "buckets": 1009}]},
    ],
}
WHOLE = [{"day.shown": shown, "clicked.item": ["i1"]} for shown in range(12)]


def served(project, job):
    with headrace.Loader(project.config, job) as loader:
        return features_of(headrace.Transform.from_recipe(loader.recipe())(WHOLE))


def test_a_schema_without_marks_takes_an_artifact_that_was_fitted_after_a_rebuild(shop):
    shop.run("derive", "--rebuild", "day", "--once")
    job = shop.write("job.toml", FITTED)
    shop.run("fit", job, "--export", "job.fit")
    transform = headrace.Transform(job, by_hand(shop), shop.folder / "job.fit")
    assert features_of(transform(WHOLE)) == served(shop, job)
    with pytest.raises(headrace.InvalidError, match=r"`day.shown`.*it is a derived column"):
        transform([{"clicked.item": []}])
    with pytest.warns(headrace.DataWarning, match="no row has `clicked.item`"):
        transform([{"day.shown": 1}])


def test_extending_after_a_rebuild_keeps_means_and_borders(shop):
    job = shop.write("job.toml", FITTED)
    shop.run("fit", job)
    before = served(shop, job)
    later = [NEXT[0] | {"ts": f"2026-03-01T01:{at:02}:00Z"} for at in range(30)]
    shop.run("import", shop.write("later.jsonl", "\n".join(map(json.dumps, later))))
    shop.run("derive", "--rebuild", "day", "--once")
    said = shop.run("fit", job, "--extend").stderr
    assert served(shop, job) == before
    assert "`day.shown` has been rebuilt" in said
    assert "rebuilt" not in shop.run("fit", job, "--extend").stderr
    shop.run("fit", job)
    assert served(shop, job) != before
