"""Delta tables: the snapshot, and then each commit's new rows, once."""

import json
import shutil
import tomllib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from delta_tables import CONFIG, SPARK_CONFIG, Delta, events, spark_table
from deltalake import Schema, convert_to_deltalake
from interruptions import kill_after_commits, run_through_kills
from table_contents import read_rows, read_table, read_tuples

from testbed.process import wait_for


@pytest.fixture
def project(make_project):
    return make_project(CONFIG)


@pytest.fixture
def delta(project):
    return Delta(project.folder / "events")


def added(project, *flags, location="events", **options):
    return json.loads(project.run("import", location, *flags, "--json", **options).stdout)["added"]


def refusal(project, *flags, location="events"):
    result = project.run("import", location, *flags, check=False)
    assert result.returncode == 1, result.stdout
    return result.stderr


def rows(project):
    return sorted(read_tuples(project, ["id", "user"]))


def import_as_plain_files(project, delta):
    """As the first release did, which passed over the log."""
    plain = shutil.copytree(delta.location, project.folder / "plain")
    shutil.rmtree(plain / "_delta_log")
    project.run("import", plain)


def test_a_drafted_table_gets_no_deleted_user(make_project):
    project = make_project(init=False)
    delta = Delta(project.folder / "my events 100%")
    delta.write(events(range(6)), partition_by=["user"])
    delta.open().delete("id = 1 OR user = 2")
    project.run("init", "--from", delta.location)
    assert list(tomllib.loads(project.config.read_text())["columns"]) == ["id", "user"]
    result = project.run("import", delta.location)
    assert rows(project) == [(0, 0), (3, 0), (4, 1)] and result.stderr == ""


def test_partition_values_come_from_the_log(make_project):
    columns = {"id": "int64", "place": "string", "at": "timestamp", "paid": "bool"}
    project = make_project({**CONFIG, "columns": columns})
    at = datetime(2026, 3, 1, 12, 30, 0, 500, tzinfo=UTC)
    written = [
        {"id": 1, "place": "a b/c%20=#?é", "at": at, "paid": True},
        {"id": 2, "place": None, "at": None, "paid": None},
        {"id": 3, "place": "007", "at": at, "paid": False},
    ]
    for name, mode in [("plain", "none"), ("mapped", "name")]:
        Delta(project.folder / name).write(
            pa.Table.from_pylist(written),
            partition_by=["place", "at", "paid"],
            configuration={"delta.columnMapping.mode": mode},
        )
    project.run("import", "plain", "mapped")
    assert sorted(read_rows(project, *columns), key=lambda row: row["id"])[::2] == written
    assert read_table(project).num_rows == 6


def test_sparks_deletion_vectors_hide_rows_and_leave_no_gaps_in_the_claims(make_project):
    project = make_project(SPARK_CONFIG)
    spark_table("vectors", project.folder, version=4)
    project.run("import", "vectors")
    kept = {id: id % 5 for id in range(20) if id % 5 != 2 and id != 3} | {4: 77, 15: 88, 20: 88}
    assert sorted(read_tuples(project, ["id", "user_id"])) == sorted(kept.items())
    for commit in (project.folder / "table/log").glob("*.json"):
        assert "],[" not in commit.read_text().partition("permanent_claims")[2].partition("}")[0]
    spark_table("vectors", project.folder)
    assert added(project, location="vectors") == 1


def test_sparks_renamed_and_dropped_columns_are_read_as_spark_reads_them(make_project):
    project = make_project(init=False)
    project.run("init", "--from", spark_table("renamed", project.folder))
    project.run("import", "renamed")
    assert read_rows(project, "id", "a", "b", "item.kind", "seen.id", "email") == [
        {"id": 1, "a": 20, "b": 10, "item.kind": "x", "seen.id": [5], "email": None},
        {"id": 2, "a": 21, "b": 11, "item.kind": "y", "seen.id": [6], "email": "new"},
    ]

    project = make_project({**CONFIG, "columns": {"id": "int64", "at": "timestamp"}})
    project.run("import", spark_table("by_id", project.folder))
    assert read_tuples(project, ["id", "at"]) == [(1, datetime(2026, 3, 1, 12, 30, tzinfo=UTC))]


def test_repeated_imports_add_each_commits_rows_and_pass_over_upkeep(project, delta):
    delta.write(events([1, 2]))
    delta.write(events([1, 2]))
    assert (added(project), added(project)) == (4, 0)
    delta.write(events([3]))
    delta.compact()
    delta.write(events([4]).append_column("more", [["x"]]), schema_mode="merge")
    assert added(project) == 2
    delta.compact()
    delta.vacuum()
    assert added(project) == 0
    delta.clean_log()
    delta.write(events([5]), schema_mode="merge")
    moved = Delta(delta.location.rename(project.folder / "moved"))
    assert added(project, location="moved") == 1
    assert rows(project) == moved.rows()


def test_kills_and_rivals_add_no_row_twice(project, delta):
    for id in range(6):
        delta.write(events([id]))
    assert run_through_kills(project, "import", "events", "--json") > 0
    for id in range(6, 12):
        delta.write(events([id]))
    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(lambda _: added(project), range(3))) == 6
    assert read_tuples(project, ["id"]) == [(id,) for id in range(12)]


@pytest.mark.parametrize("loaded", [0, 1])
def test_an_interrupted_snapshot_is_finished_after_a_compaction(project, delta, loaded):
    files = []
    for id in range(3):
        delta.write(events([id]))
        files += set(delta.location.glob("*.parquet")) - set(files)
    hidden = files[loaded].rename(project.folder / "hidden")
    assert files[loaded].name in refusal(project)
    hidden.rename(files[loaded])
    delta.compact()
    # What was loaded may be vacuumed. If nothing was, all may.
    for file in files[:1] if loaded else files:
        file.unlink()
    assert added(project) == 3 - loaded
    assert rows(project) == delta.rows()


def vacuum_unread_rows(delta):
    delta.write(events([3]))
    delta.compact()
    delta.vacuum()


def clean_unread_commits(delta):
    delta.write(events([3]))
    delta.clean_log()


def make_again(delta):
    shutil.rmtree(delta.location)
    for id in (1, 2, 3):
        delta.write(events([id]))


def restore_older_copy(delta):
    (delta.location / "_delta_log" / f"{1:020}.json").unlink()


def write_another_history(delta):
    restore_older_copy(delta)
    delta.write(events([3]))


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (vacuum_unread_rows, "has been vacuumed"),
        (clean_unread_commits, "cleaned up past version 2"),
        (make_again, "must have been dropped"),
        (restore_older_copy, "it is at version 0, but version 1 has been imported"),
        (write_another_history, "its version 1 is not the one that was imported"),
    ],
)
def test_where_new_rows_cannot_be_told_the_import_stops_and_says_how_to_go_on(
    project, delta, mishap, message
):
    delta.write(events([1]))
    delta.write(events([2]))
    assert added(project) == 2
    mishap(delta)
    assert message in refusal(project) and rows(project) == [(1, 1), (2, 2)]
    added(project, "--again", "--dedupe-on", "id")
    delta.write(events([9]))
    assert added(project) == 1
    assert rows(project) == sorted({(1, 1), (2, 2), *delta.rows()})


def test_a_table_that_has_lost_its_log_is_not_read_as_plain_files(project, delta):
    delta.write(events([1]))
    added(project)
    shutil.rmtree(delta.location / "_delta_log")
    assert "has lost its log" in refusal(project)


def test_from_version_passes_over_earlier_commits_and_never_goes_back(project, delta):
    for id in range(3):
        delta.write(events([id]))
    assert "at most 3" in refusal(project, "--from-version", "4")
    assert [added(project, "--from-version", "1") for _ in range(2)] == [2, 0]
    assert rows(project) == [(1, 1), (2, 2)]


@pytest.mark.parametrize("erased", [False, True])
def test_files_that_were_imported_without_the_log_are_not_added_again(project, delta, erased):
    delta.write(events([1, 2]))
    delta.write(events([3]))
    import_as_plain_files(project, delta)
    if erased:
        project.run("erase", "--where", "id = 3")
    delta.write(events([4]))
    assert added(project) == 1
    delta.compact()
    assert added(project) == 0


def test_a_folder_that_was_imported_with_its_deleted_rows_is_pointed_out(project, delta):
    delta.write(events([1, 2]))
    delta.open().delete("id = 2")
    import_as_plain_files(project, delta)
    assert "rows that Delta has deleted" in project.run("import", "events").stderr
    assert read_table(project).num_rows == 3


@pytest.mark.parametrize("is_log_cleaned", [False, True])
def test_files_imported_without_the_log_and_then_compacted_stop_the_import(
    project, delta, is_log_cleaned
):
    delta.write(events([1]))
    delta.write(events([2]))
    import_as_plain_files(project, delta)
    delta.compact()
    delta.vacuum()
    if is_log_cleaned:
        delta.clean_log()
    version = delta.open().version() + 1 if is_log_cleaned else 2
    delta.write(events([3]))
    assert f"--from-version {'N' if is_log_cleaned else 2}" in refusal(project)
    assert added(project, "--from-version", str(version)) == 1
    assert rows(project) == delta.rows()


def test_a_lake_that_is_converted_to_delta_is_not_added_again(make_project):
    project = make_project({**CONFIG, "columns": {"id": "int64", "month": "int32"}})
    (project.folder / "events/month=01").mkdir(parents=True)
    pq.write_table(events([1]), project.folder / "events/month=01/0.parquet")
    assert added(project) == 1
    month = Schema.from_arrow(pa.schema({"month": pa.int32()}))
    convert_to_deltalake(project.folder / "events", partition_by=month, partition_strategy="hive")
    assert added(project) == 0


def test_a_second_delta_table_is_not_mistaken_for_plain_files_of_the_first(project, delta):
    delta.write(events([1]))
    other = Delta(project.folder / "other")
    other.write(events([2]))
    other.clean_log()
    assert added(project, "other") == 2


def test_a_table_is_read_only_by_its_own_path(project):
    delta = Delta(project.folder / "lake/events")
    delta.write(events([1, 2]), partition_by=["user"])
    file = next(delta.location.rglob("*.parquet"))
    for location in ("lake", "lake/events/user=1", file):
        assert "lake/events is a Delta table" in refusal(project, location=location)
    assert read_table(project) is None


@pytest.mark.parametrize(
    ("marker", "name"),
    [("metadata/00000-1f3a.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")],
)
def test_iceberg_and_hudi_are_refused_by_name(make_project, project, marker, name):
    project.write(f"lake/t/{marker}", "{}")
    (project.folder / "lake/t/data").mkdir()
    pq.write_table(events([1]), project.folder / "lake/t/data/0.parquet")
    for location in ("lake", "lake/t", "lake/t/data"):
        assert f"lake/t is an Apache {name} table" in refusal(project, location=location)
    draft = make_project(init=False).run("init", "--from", project.folder / "lake/t", check=False)
    assert f"Apache {name} table" in draft.stderr


@pytest.mark.parametrize("uri", ["../own.parquet", "%2E%2E%2Fown.parquet", "file://{}/own.parquet"])
def test_a_log_cannot_name_a_file_outside_its_table(project, delta, uri):
    delta.write(events([1]))
    file = next(delta.location.glob("*.parquet"))
    file.rename(project.folder / "own.parquet")
    commit = delta.location / "_delta_log" / f"{0:020}.json"
    commit.write_text(commit.read_text().replace(file.name, uri.format(project.folder)))
    assert "outside its folder" in refusal(project)


def test_a_damaged_log_is_an_error(project, delta):
    delta.write(events([1]))
    added(project)
    project.write(f"events/_delta_log/{1:020}.json", '{"add": {"path": ')
    assert "cannot read its Delta log" in refusal(project)


def test_the_snapshot_and_each_pass_are_sorted(project, delta):
    for ids in ([5, 1], [3]):
        delta.write(events(ids))
    assert added(project, "--order-by", "id") == 3
    for ids in ([4, 0], [2]):
        delta.write(events(ids))
    assert added(project, "--order-by", "id") == 3
    assert read_tuples(project, ["id"]) == [(1,), (3,), (5,), (0,), (2,), (4,)]


def test_files_on_both_sides_of_a_delta_table_are_sorted_together(project, delta):
    delta.write(events([5]))
    first, last = project.write("a.csv", "id\n9\n"), project.write("b.csv", "id\n1\n")
    project.run("import", first, "events", last, "--order-by", "id")
    assert read_tuples(project, ["id"]) == [(1,), (9,), (5,)]
    assert "--erase-by does nothing" in project.run("import", first, "--erase-by", "id").stderr


def test_a_sort_of_a_snapshot_survives_kills_and_a_compaction(make_project):
    project = make_project({**CONFIG, "ingest": {"memory": "1MiB"}})
    delta = Delta(project.folder / "events")
    for first in range(2):
        delta.write(events(range(first, 60_000, 2)))
    # The first commit records the snapshot's version.
    kill_after_commits(project, 2, "import", "events", "--order-by", "id")
    assert 0 < read_table(project).num_rows < 60_000
    delta.compact()
    assert "an import with --order-by" in refusal(project)
    added(project, "--order-by", "id")
    assert read_table(project)["id"].to_pylist() == list(range(60_000))


def test_serve_follows_a_table_on_s3_and_reports_a_delete(make_project, minio):
    options = {**minio.env, "AWS_ALLOW_HTTP": "true"}
    options = {name: value for name, value in options.items() if name.startswith("AWS") and value}
    delta = Delta(minio.new_store(), options)
    delta.write(events([1, 2]), partition_by=["user"])
    project = make_project({**CONFIG, "lake": [{"from": delta.location, "interval": "50ms"}]})
    project.env |= minio.env
    assert "is a Delta table" in refusal(project, location=f"{delta.location}/user=1")
    server = project.serve()
    server.wait_for_rows(2)
    delta.write(events([4]))
    delta.compact()
    delta.write(events([5]))
    server.wait_for_rows(4)
    assert rows(project) == [(1, 1), (2, 2), (4, 1), (5, 2)]

    delta.open().delete("id = 1")
    wait_for(lambda: "version 4 (DELETE)" in json.dumps(server.status()) or None, "the problem")
