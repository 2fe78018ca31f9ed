"""Columns are added, widened and retired while the pipeline, its producers and a job run."""

import json

import numpy as np
import pyarrow as pa
import pytest

import headrace

BEFORE = {"user": "int32", "price": "float32", "legacy": "float32"}
AFTER = {"country": "string", "user": "int64", "price": "float64"}
BIG = 2**40 + 1


def config(columns, **table):
    return {"table": {"name": "clicks", "commit_interval": "50ms", **table}, "columns": columns}


def test_schema_shows_the_difference_and_commits_it_only_when_asked(make_project):
    project = make_project(config(BEFORE))
    assert "matches" in project.run("schema").stdout

    project.write("headrace.toml", config(AFTER))
    shown = project.run("schema").stdout
    assert 'add "country" as string' in shown
    assert 'widen "user" from int32 to int64' in shown
    assert 'retire "legacy"' in shown
    assert json.loads(project.run("schema", "--json").stdout)["version"] == 0

    report = json.loads(project.run("schema", "--apply", "--json").stdout)
    assert (report["version"], report["applied"], len(report["changes"])) == (1, True, 4)
    assert {column["name"]: column["type"] for column in report["columns"]} == AFTER
    assert "matches the table's schema, version 1" in project.run("schema", "--apply").stdout


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        (config({**BEFORE, "user": "string"}), '"user" cannot change from int32 to string'),
        (config(dict(reversed(BEFORE.items()))), '"legacy" cannot move before "user"'),
        (config({**BEFORE, "ts": "timestamp"}, event_time="ts"), "event_time is fixed"),
    ],
)
def test_other_changes_are_refused_with_the_reason(make_project, changed, reason):
    project = make_project(config(BEFORE))
    project.write("headrace.toml", changed)
    result = project.run("schema", "--apply", check=False)
    assert result.returncode != 0
    assert reason in result.stderr
    project.write("headrace.toml", config(BEFORE))
    assert "version 0" in project.run("schema").stdout


def test_producers_and_a_running_job_go_on_through_a_change(make_project):
    project = make_project(config(BEFORE))
    server = project.serve()
    job = {
        "name": "running",
        "batch_size": 1,
        "follow": True,
        "filter": "user > 0",
        "dense": [{"columns": ["price", "legacy"]}],
        "sparse": [{"columns": ["user"]}],
    }
    old_types = pa.schema({"user": pa.int32(), "price": pa.float32(), "legacy": pa.float32()})

    def send_old(user):
        old.send(pa.Table.from_pylist([{"user": user, "price": 0.5, "legacy": 9}], old_types))
        old.flush()

    def next_row():
        batch = next(batches)
        return [*batch.values.tolist(), *batch.dense[0].tolist()]

    with headrace.Producer(server.url) as old, headrace.Loader(server.url, job) as running:
        batches = iter(running)
        send_old(1)
        assert next_row() == [1, 0.5, 9]

        project.write("headrace.toml", config(AFTER))
        project.run("schema", "--apply")
        with headrace.Producer(server.url) as new:
            new.send([{"country": "de", "user": 2, "price": 0.25}])
        assert next_row() == [2, 0.25, 0]
        send_old(3)
        assert next_row() == [3, 0.5, 0]
        server.post("/v1/events", json.dumps({"country": "fr", "user": BIG, "price": 0.1}))
        assert next_row() == [BIG, np.float32(0.1), 0]

    job = {"name": "new", "batch_size": 9, "passthrough": list(AFTER)}
    for source in (server.url, project.config):
        with headrace.Loader(source, job) as loader:
            (batch,) = loader
        assert batch.passthrough.to_pydict() == {
            "country": [None, "de", None, "fr"],
            "user": [1, 2, 3, BIG],
            "price": [0.5, 0.25, 0.5, 0.1],
        }


def test_a_cursor_from_before_a_widening_resumes_after_it(make_project):
    project = make_project(config(BEFORE))
    project.run("import", project.write("old.csv", "user,price\n1,0.5\n2,0.5\n"))
    job = {"name": "ctr", "batch_size": 1, "sparse": [{"columns": ["user"]}]}
    with headrace.Loader(project.config, job) as loader:
        cursor = next(iter(loader)).cursor

    project.write("headrace.toml", config(AFTER))
    project.run("schema", "--apply")
    project.run("import", project.write("new.csv", f"user,price\n{BIG},0.5\n"))
    with headrace.Loader(project.config, job) as loader:
        loader.load_state_dict(cursor)
        assert [batch.values.item() for batch in loader] == [2, BIG]
