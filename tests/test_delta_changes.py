"""Deletes, updates, merges and overwrites in a Delta table that has been imported."""

import json

import pyarrow as pa
import pytest
from delta_tables import CONFIG, SPARK_CONFIG, Delta, events, spark_table
from interruptions import run_through_kills
from table_contents import read_tuples, wait_for_rows

from testbed.checkout import BINARY
from testbed.process import Process

FIRST = [(id, id % 3) for id in range(6)]
# For each: the change, how a message names it, and the rows that it inserts.
CHANGES = {
    "delete": (lambda delta: delta.open().delete("user = 2"), "DELETE", []),
    "update": (lambda delta: delta.open().update({"user": "7"}, predicate="id = 1"), "UPDATE", []),
    "merge": (lambda delta: delta.upsert(events([4, 6], user=8)), "MERGE", [(4, 8), (6, 8)]),
    "overwrite": (lambda delta: delta.write(events([5, 6]), "overwrite"), "an overwrite", [(6, 0)]),
}


@pytest.fixture
def project(make_project):
    return make_project(CONFIG)


@pytest.fixture
def delta(project):
    delta = Delta(project.folder / "events")
    delta.write(events(range(6)))
    project.run("import", "events")
    return delta


def rows(project):
    return sorted(read_tuples(project, ["id", "user"]))


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_stops_the_import_until_it_is_told_to_ignore_it(project, delta, change):
    apply, name, inserted = CHANGES[change]
    apply(delta)
    delta.write(events([9]))
    for _ in range(2):
        stopped = project.run("import", "events", check=False)
        assert stopped.returncode == 1 and f"version 1 ({name})" in stopped.stderr
    assert rows(project) == FIRST

    project.run("import", "events", "--ignore-changes")
    project.run("import", "events")
    assert rows(project) == sorted([*FIRST, *inserted, (9, 0)])


def test_a_merged_rows_new_values_are_a_duplicate_of_its_key(project, delta):
    delta.upsert(events([4, 6], user=8))
    project.run("import", "events", "--ignore-changes", "--dedupe-on", "id")
    assert rows(project) == [*FIRST, (6, 8)]


def test_erasing_by_key_keeps_the_table_equal_to_the_delta_table_through_kills(project, delta):
    (position,) = [at for at, id in read_tuples(project, ["_position", "id"]) if id == 0]
    for change in ("delete", "update", "merge"):
        CHANGES[change][0](delta)
    delta.write(events([9]))
    assert run_through_kills(project, "import", "events", "--erase-by", "id", "--json") > 0
    assert rows(project) == delta.rows()
    # It was rewritten three times, and never changed.
    assert (position, 0) in read_tuples(project, ["_position", "id"])

    delta.write(events([0, 7]), "overwrite")
    delta.open().restore(0)
    project.run("import", "events", "--erase-by", "id")
    assert rows(project) == FIRST


def test_sparks_deletion_vectors_are_erased_by_key(make_project):
    project = make_project(SPARK_CONFIG)
    spark_table("vectors", project.folder, version=0)
    project.run("import", "vectors")
    spark_table("vectors", project.folder)
    result = project.run("import", "vectors", "--erase-by", "id")
    assert "erased 4 rows for version 1 (DELETE)" in result.stderr
    kept = {id: id % 5 for id in range(20) if id % 5 != 2 and id != 3}
    kept |= {4: 77, 15: 88, 20: 88, 21: 1}
    assert sorted(read_tuples(project, ["id", "user_id"])) == sorted(kept.items())


def test_a_key_that_other_rows_share_erases_nothing(project, delta):
    delta.open().delete("user = 1")
    delta.open().delete("id = 2")
    stopped = project.run("import", "events", "--erase-by", "user", check=False)
    assert stopped.returncode == 1
    assert "version 2 (DELETE) took out 1 of its rows, but 2" in stopped.stderr
    assert rows(project) == [row for row in FIRST if row[1] != 1]


def test_rows_that_were_never_imported_do_not_excuse_erasing_others(project):
    delta = Delta(project.folder / "events")
    delta.write(events([1, 2], user=7))
    delta.write(events([3, 4], user=7))
    project.run("import", "events", "--from-version", "1")
    delta.open().delete("id < 3")
    stopped = project.run("import", "events", "--erase-by", "user", check=False)
    assert stopped.returncode == 1 and "whose keys it still has" in stopped.stderr
    assert rows(project) == [(3, 7), (4, 7)]


def test_an_amended_row_is_erased_by_its_key(project, delta):
    project.run("amend", "--set", "user = 9", "--where", "id = 1")
    delta.open().delete("id = 1")
    project.run("import", "events", "--erase-by", "id")
    assert rows(project) == delta.rows()


@pytest.mark.parametrize("appends", [[[(1, 1), (1, 2)]], [[(1, 1)], [(1, 2)]]])
def test_deleting_a_duplicate_leaves_the_row(project, appends):
    delta = Delta(project.folder / "events")
    for append in appends:
        delta.write(pa.Table.from_pylist([{"id": id, "user": user} for id, user in append]))
    command = ["import", "events", "--dedupe-on", "id", "--erase-by", "id"]
    project.run(*command)
    delta.open().delete("user = 2")
    assert "only a duplicate" in project.run(*command).stderr
    assert rows(project) == [(1, 1)]

    delta.open().update({"user": "3"})
    assert "the table now lacks them" in project.run(*command).stderr


def test_a_removed_file_is_read_in_its_partition_though_the_commit_omits_that(project):
    delta = Delta(project.folder / "events")
    delta.write(events(range(6)), partition_by=["user"])
    project.run("import", "events")
    delta.open().delete("id = 1")
    commit = delta.location / "_delta_log" / f"{1:020}.json"
    actions = [json.loads(line) for line in commit.read_text().splitlines()]
    for action in filter(lambda action: "remove" in action, actions):
        action["remove"] = {"path": action["remove"]["path"], "dataChange": True}
    commit.write_text("\n".join(map(json.dumps, actions)))
    project.run("import", "events", "--erase-by", "user,id")
    assert rows(project) == delta.rows()


def test_a_rejected_row_that_a_rewrite_carries_is_not_rejected_again(make_project):
    project = make_project({**CONFIG, "columns": {"id": "int32", "name": "string"}})
    delta = Delta(project.folder / "events")
    delta.write(pa.table({"id": [1, 2**40, 3], "name": ["a", "b", None]}))
    project.run("import", "events", check=False)
    delta.open().delete("id = 1")
    project.run("import", "events", "--erase-by", "name")
    assert read_tuples(project, ["id"]) == [(3,)]


def test_an_erasure_reaches_derived_columns(make_project):
    history = {"name": "seen", "by": "user", "columns": ["id"], "last": 5}
    project = make_project({**CONFIG, "derive": {"history": [history]}})
    delta = Delta(project.folder / "events")
    for id in (1, 2, 3):
        delta.write(events([id], user=7))
    project.run("import", "events")
    project.run("derive", "--once")
    delta.open().delete("id = 2")
    project.run("import", "events", "--erase-by", "id")
    assert read_tuples(project, ["id", "seen.id"]) == [(1, []), (3, [1])]


def test_a_follower_exits_at_a_change(project, delta):
    command = [BINARY, "import", "events", "--follow", "--interval", "50ms"]
    follower = Process("follower", command, project.folder / "follower.log", cwd=project.folder)
    follower.spawn()
    try:
        delta.write(events([6]))
        wait_for_rows(project, 7, "id")
        delta.open().delete("id = 6")
        assert follower.wait() == 1
    finally:
        follower.kill()
    assert "--erase-by" in follower.output()


def test_an_amendment_takes_only_the_rows_that_a_delta_table_has_now(project, delta, make_project):
    delta.write(events([1], user=9), "overwrite")
    project.run("amend", "events", "--on", "id", "--only", "user")
    assert rows(project) == [(id, 9 if id == 1 else user) for id, user in FIRST]

    other = make_project(SPARK_CONFIG)
    vectors = spark_table("vectors", other.folder, version=4)
    refused = other.run("amend", vectors, "--on", "id", check=False)
    assert refused.returncode == 1 and "has deleted" in refused.stderr
