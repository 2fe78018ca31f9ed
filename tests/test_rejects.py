"""Bad rows are reported, kept encrypted, and replayed exactly once."""

import json

import pytest
from table_contents import read_tuples

from testbed.process import wait_for

CONFIG = {
    "table": {"name": "t", "commit_interval": "20ms"},
    "columns": {"n": "int32", "id": "string"},
}
CSV = "n,id\n1,first\nmany,confidential-value\n3000000000,wide\n4,last\n"


def rejects(project, *flags):
    return json.loads(project.run("rejects", "--json", *flags).stdout)["rejects"]


def replay(project, *flags):
    result = project.run("rejects", "--replay", "--json", *flags, check=False)
    counts = json.loads(result.stdout)
    assert (result.returncode == 0) == (counts["still_rejected"] == 0)
    return counts["added"], counts["still_rejected"]


def write_fixes(project, old, new):
    return project.write("fixes.json", project.run("rejects", "--json").stdout.replace(old, new))


@pytest.mark.parametrize("command", ["import", "send"])
def test_a_files_bad_rows_are_reported_kept_and_replayed_once(make_project, command):
    project = make_project(CONFIG)
    service = project.serve()
    load = [command, "log.csv", *(["--to", service.url] if command == "send" else [])]
    project.write("log.csv", CSV)

    for _ in range(2):
        result = project.run(*load, check=False)
        assert result.returncode == 1
        assert 'log.csv, line 3, column "n": "many" is not a number' in result.stderr
        assert "headrace rejects" in result.stderr
        service.wait_for_rows(2)
    listed = [(r["source"], r["line"], r["column"], r["row"]) for r in rejects(project)]
    assert listed == [
        ("log.csv", 3, "n", "many,confidential-value"),
        ("log.csv", 4, "n", "3000000000,wide"),
    ]
    for path in project.folder.rglob("*"):
        if path.is_file() and path.name != "log.csv":
            assert b"confidential" not in path.read_bytes(), path

    assert replay(project) == (0, 2)
    project.write("headrace.toml", CONFIG | {"columns": {"n": "int64", "id": "string"}})
    project.run("schema", "--apply")
    assert replay(project) == (1, 1)
    fixes = write_fixes(project, "many,", "2,")
    assert replay(project, "--fixes", fixes) == (1, 0)
    assert replay(project, "--fixes", fixes) == (0, 0)

    assert "added 0 rows" in project.run(*load).stdout
    assert rejects(project) == []
    assert [n for n, _ in read_tuples(project)] == [1, 4, 3_000_000_000, 2]


def test_a_requests_bad_rows_are_kept_once_under_their_producer(make_project):
    project = make_project(CONFIG)
    service = project.serve()
    headers = {"Headrace-Producer": "web-1", "Headrace-Sequence": "0"}
    for _ in range(2):
        service.post("/v1/events", '{"n": 1}\n{"n": "two"}\n', headers)
    service.post("/v1/events", "\x1b[2Jnot json")
    service.wait_for_rows(1)
    assert [reject["source"] for reject in rejects(project)] == ["web-1", ""]
    assert "\x1b" not in project.run("rejects").stdout

    assert replay(project, "--source", "web-1", "--fixes", write_fixes(project, "two", "2")) == (
        1,
        0,
    )
    assert read_tuples(project, ["n", "_producer"]) == [(1, "web-1"), (2, "web-1")]
    assert "discarded 1 row" in project.run("rejects", "--discard").stdout
    assert "no rejects" in project.run("rejects").stdout


def test_a_flag_settles_an_ambiguous_date(make_project):
    project = make_project({"table": {"name": "t"}, "columns": {"day": "timestamp"}})
    result = project.run("import", project.write("days.csv", "day\n01/02/2024\n"), check=False)
    assert "--time-format" in result.stderr
    assert replay(project, "--time-format", "%m/%d/%Y") == (1, 0)
    assert read_tuples(project)[0][0].date().isoformat() == "2024-01-02"


def test_with_a_join_a_replay_goes_through_it(make_project):
    join = {"key": "id", "window": "3s", "outcomes": {"click": {"type": "int32", "default": 0}}}
    project = make_project(CONFIG | {"join": join})
    service = project.serve()
    service.post("/v1/outcomes", '{"id": "a", "click": "oops"}')
    service.post("/v1/events", '{"id": "a", "n": "oops"}')
    assert [reject["stream"] for reject in rejects(project)] == ["outcomes", "events"]

    assert replay(project, "--fixes", write_fixes(project, "oops", "1"), "--to", service.url) == (
        2,
        0,
    )
    service.wait_for_rows(1)
    assert read_tuples(project) == [(1, "a", 1)]
    assert rejects(project) == []


def test_a_file_that_is_all_wrong_is_given_up_on(make_project):
    project = make_project(CONFIG)
    path = project.write("wrong.csv", "n,id\n" + "x,y\n" * 400_000)
    result = project.run("import", path, "--max-rejects", "10", "--json", check=False)
    assert result.returncode == 1 and "--max-rejects" in result.stderr
    assert 10 < json.loads(result.stdout)["rejected"] < 400_000
    assert len(rejects(project, "--limit", "3")) == 3


def test_a_damaged_record_is_an_error_that_names_it(make_project):
    project = make_project(CONFIG)
    project.run("import", project.write("log.csv", CSV), check=False)
    [record] = (project.folder / "table").rglob("rejects/*")
    record.write_bytes(record.read_bytes()[:-1])
    result = project.run("rejects", check=False)
    assert result.returncode == 1 and record.name in result.stderr


def test_rejects_are_deleted_at_their_retention(make_project):
    project = make_project(CONFIG)
    project.write("log.csv", CSV)
    project.run("import", "log.csv", check=False)
    node = project.start("ingest")
    wait_for(lambda: len(read_tuples(project)) == 2, "the good rows")
    assert node.stop() == 0 and len(rejects(project)) == 2

    project.write("headrace.toml", {**CONFIG, "ingest": {"reject_retention": "1s"}})
    node.start()
    node.post("/v1/events", '{"n": "many"}')
    wait_for(lambda: node.metric("headrace_rejects_expired_total") == 3, "the rejects to expire")
    assert not list(project.folder.glob("table/side/rejects/*"))
