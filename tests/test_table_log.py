"""`headrace log` tells what each commit did, without the keys."""

import json

from testbed.process import wait_for

CONFIG = {"table": {"name": "clicks", "commit_interval": "50ms"}, "columns": {"user": "int64"}}


def log(project, *flags):
    return json.loads(project.run("log", "--json", *flags).stdout)


def test_log_lists_rows_and_files_without_the_keys(make_project):
    project = make_project(CONFIG)
    project.run("import", project.write("a.csv", "user\n1\n2\n3\n"))
    project.run("import", project.write("b.csv", "user\n4\n5\n"))
    (project.folder / "keys.toml").unlink()

    commits = log(project)
    assert [(c["commit"], c["first_position"], c["rows"]) for c in commits] == [
        (0, 0, 0),
        (1, 0, 3),
        (2, 3, 2),
    ]
    (file,) = commits[2]["files"]
    assert (project.folder / "table" / file["path"]).stat().st_size == file["bytes"]
    assert log(project, "-n", "2") == commits[1:]

    lines = project.run("log").stdout.splitlines()
    assert len(lines) == 4
    assert lines[3].split()[:4] == ["2", commits[2]["time"], "3", "2"]


def test_heartbeats_are_listed_only_on_request(make_project):
    project = make_project(CONFIG)
    server = project.serve()
    server.post("/v1/events", '{"user": 1}')
    server.wait_for_rows(1)
    wait_for(lambda: log(project, "--heartbeats")[-1]["rows"] == 0, "a heartbeat")

    newest = log(project)[-1]
    assert newest["rows"] == 1
    assert newest["offsets"]
