"""A table of an earlier format keeps it until `headrace upkeep --upgrade`, which changes no row."""

import json

import pytest
from table_contents import lines, read_rows
from test_formats import copy_of, json_lines, read, saved_cursor

import headrace
from testbed import record_formats as recorded
from testbed.derive_audit import audit
from testbed.process import wait_for

COMMAND = "`headrace upkeep --upgrade`"
KEPT_BY_ERASURE = {"minute.shown", "minute.spent"}


def record_formats(project):
    paths = (path for path in project.folder.glob("table/*/*.json") if path.parent.name != "side")
    return {path: json.loads(path.read_text())["format"] for path in paths}


def row_groups(project):
    """How many blocks each row group has."""
    files = json.loads(project.run("log", "--files", "--json").stdout)
    groups = [(file["path"], block["row_group"]) for file in files for block in file["blocks"]]
    return [groups.count(group) for group in dict.fromkeys(groups)]


def erase(project, id):
    """The command fails afterwards, since each fixture has an ingest node that has crashed."""
    erased = project.run("erase", "--where", f"id = {id}", "--wait", "0s", check=False)
    assert "Erased 1 rows" in erased.stdout + erased.stderr


def import_more(project, ids):
    project.run("import", "-", stdin=lines({**recorded.event(id), "click": 1} for id in ids))


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_table_keeps_its_format_through_imports_merges_and_erasures(version, make_project):
    project = copy_of(version, make_project)
    import_more(project, range(70, 80))
    import_more(project, range(80, 90))
    project.run("derive", "--once", check=version == "2")
    assert COMMAND in project.run("upkeep").stdout
    erase(project, 75)
    assert max(record_formats(project).values()) == int(version)
    assert row_groups(project) == [1] * 5


@pytest.mark.parametrize("version", ["1", "2"])
def test_an_upgrade_joins_row_groups_and_keeps_order_values_and_cursors(version, make_project):
    project = copy_of(version, make_project)
    before, rows = record_formats(project), headrace.dataset(project.config).to_table()
    keep = {"HEADRACE__UPKEEP__KEEP_COMMITS": "4096"}
    assert "Upgraded the table to format 3" in project.run("upkeep", "--upgrade", env=keep).stdout
    assert "upgraded to format 3" in project.run("log").stdout
    assert max(row_groups(project)) > 1
    assert {new for path, new in record_formats(project).items() if path not in before} == {3}

    project.run("verify")
    batches = json_lines(project.folder / "batches.jsonl")
    assert read(project) == batches
    assert read(project, saved_cursor(project)) == batches[3:]
    assert headrace.dataset(project.config).to_table() == rows
    again = project.run("upkeep", "--upgrade").stdout
    assert "Upgraded" not in again
    assert COMMAND not in again


def test_derived_columns_go_on_after_an_upgrade(make_project):
    project = copy_of("2", make_project)
    project.run("schema", "--apply")
    project.run("erase", "--config", "countries/headrace.toml", "--where", "code = 'none'")
    project.run("upkeep", "--upgrade")
    import_more(project, range(70, 100))
    project.run("derive", "--once")
    project.run("upkeep")
    assert audit(project.config) == []
    erase(project, 31)
    # An erasure repairs histories and extremes, and leaves stored counts and sums as they are.
    assert {problem.split()[0] for problem in audit(project.config)} == KEPT_BY_ERASURE


def test_a_long_table_is_regrouped_through_its_index(make_project):
    project = copy_of("1-long", make_project)
    project.run("upkeep", "--upgrade")
    assert row_groups(project) == [recorded.LONG_BLOCKS]
    project.run("verify", "--json")
    assert [row["id"] for row in read_rows(project, "id")] == recorded.LONG_KEPT
    with headrace.Loader(project.config, project.folder / "job.toml") as loader:
        batches = list(map(recorded.long_contents, loader))
    assert batches == json_lines(project.folder / "batches.jsonl")


def test_the_status_suggests_the_upgrade_until_it_is_made(make_project):
    project = copy_of("1", make_project)
    master = project.start("master")

    def status(*flags):
        return project.run("status", "--at", master.url, *flags).stdout

    assert COMMAND in status()
    assert json.loads(status("--json"))["table"]["format"] == 1
    project.run("upkeep", "--upgrade")
    wait_for(lambda: json.loads(status("--json"))["table"]["format"] == 3, "the new format")
    assert COMMAND not in status()
