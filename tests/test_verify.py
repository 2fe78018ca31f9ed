"""`headrace verify` checks every object in the store, and says so of any that it cannot."""

import json
import shutil

import pytest

from testbed.record_formats import FORMATS


@pytest.fixture
def copy_of(make_project):
    def copy(fixture):
        project = make_project(init=False)
        shutil.copytree(FORMATS / fixture, project.folder, dirs_exist_ok=True)
        (project.folder / "public-test-keys.toml").chmod(0o600)
        return project

    return copy


def verify(project, *flags):
    result = project.run("verify", "--json", *flags, check=False)
    report = json.loads(result.stdout)
    assert (result.returncode != 0) == bool(report["problems"])
    return report


def side_objects(project):
    return [path for path in project.folder.glob("table/side/**/*") if path.is_file()]


def assert_each_is_named(project, paths, *flags):
    problems = verify(project, *flags)["problems"]
    assert [path for path in paths if not any(str(path.name) in p for p in problems)] == []
    assert len(problems) == len(paths)


@pytest.mark.parametrize("fixture", ["1", "1-long"])
@pytest.mark.parametrize("flags", [[], ["--no-keys"]])
def test_every_side_object_that_is_garbled_is_named(copy_of, fixture, flags):
    project = copy_of(fixture)
    paths, report = side_objects(project), verify(project, *flags)
    assert (report["side_objects"], report["unchecked"], report["problems"]) == (len(paths), [], [])
    for path in paths:
        path.write_bytes(b"\xff" + path.read_bytes()[1:])
    assert_each_is_named(project, paths, *flags)


def test_a_report_a_job_or_a_mark_under_another_name_is_named(copy_of):
    project = copy_of("1-long")
    folders = ["stages/ingest", "stages/compactor", "watched-jobs", "marks"]
    originals = [next(project.folder.glob(f"table/side/{folder}/*")) for folder in folders]
    copies = [path.with_name(f"copy-{number}") for number, path in enumerate(originals)]
    for original, copy in zip(originals, copies, strict=True):
        shutil.copy(original, copy)
    assert_each_is_named(project, copies)


def test_what_it_does_not_know_is_listed_as_not_checked(copy_of):
    project = copy_of("1")
    strays = ["data/a.parquet", "log/7.json.bak", "notes", "side/join/new.json", "side/new/thing"]
    for stray in [*strays, "lost+found/inode"]:
        project.write(f"table/{stray}", "")
    assert verify(project)["unchecked"] == sorted([*strays, "lost+found/"])
    assert project.run("verify").stdout.count("Not checked") == len(strays) + 1


def test_it_knows_all_that_this_version_leaves_in_the_store(make_project, kafka_section):
    """A new kind of side object belongs here, and then needs a check of its own."""
    join = {"key": "id", "window": "100ms", "outcomes": {"click": {"type": "int32"}}}
    table = {"name": "clicks", "commit_interval": "50ms"}
    project = make_project(
        {"table": table, "columns": {"id": "int64"}, "kafka": kafka_section, "join": join}
    )
    project.run("import", project.write("bad.jsonl", '{"id": "bad"}\n'), check=False)
    project.run("keys", "rotate")
    service = project.serve()
    service.post("/v1/events", '{"id": 1}\n{"id": "bad"}\n')
    service.wait_for_rows(1)
    assert verify(project)["unchecked"] == []
    assert service.stop() == 0

    paths, report = side_objects(project), verify(project)
    assert (report["side_objects"], report["unchecked"], report["problems"]) == (len(paths), [], [])
    folders = {path.relative_to(project.folder / "table" / "side").parts[0] for path in paths}
    assert folders >= {"history", "join", "reject-counts", "rejects", "stages"}
    for path in paths:
        path.write_bytes(b"\xff" + path.read_bytes()[1:])
    assert_each_is_named(project, paths)
