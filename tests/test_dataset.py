"""`headrace.dataset`, from DuckDB, Polars and pandas."""

import math
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from numbered_table import CONFIG, NumberedTable, rows

import headrace
from testbed.process import free_port

COLUMNS = list(CONFIG["columns"])


@pytest.fixture
def table(make_project):
    return NumberedTable(make_project(CONFIG)).add(10, 20, 30)


def ids(config, **when):
    return headrace.dataset(config, **when).to_table(["id"])["id"].to_pylist()


def test_duckdb_polars_and_pandas_agree_at_the_head_and_at_an_earlier_commit(table):
    for commit, count in [(None, 60), (table.commits()[1]["commit"], 30)]:
        clicks = headrace.dataset(table.config, commit=commit)
        assert clicks.schema.names == [*COLUMNS, "_accept_time", "_producer"]
        assert clicks.to_table(COLUMNS).to_pylist() == rows(range(count))
        odd = list(range(1, count, 2))
        found = duckdb.sql("SELECT id FROM clicks WHERE label = 1 ORDER BY id").fetchall()
        assert [id for (id,) in found] == odd
        frame = pl.scan_pyarrow_dataset(clicks).filter(pl.col("label") == 1).collect()
        assert frame["id"].to_list() == odd
        assert clicks.to_table().to_pandas().query("label == 1")["id"].tolist() == odd


def test_a_dataset_is_a_snapshot_that_outlives_a_change_of_folder(table, monkeypatch):
    monkeypatch.chdir(table.project.folder)
    before = headrace.dataset()
    monkeypatch.chdir("/")
    table.add(5)
    assert before.count_rows() == 60
    assert ids(table.config) == list(range(65))
    assert ids(table.config, commit=0) == []


def test_merging_changes_no_view_and_erasure_reaches_every_one(table):
    second = table.commits()[1]
    time = datetime.fromisoformat(second["time"])
    table.project.run("upkeep")
    assert len(headrace.dataset(table.config).files) == 1
    assert ids(table.config, commit=second["commit"]) == list(range(30))
    assert ids(table.config, as_of=time) == list(range(30))
    assert ids(table.config, as_of=time - timedelta(microseconds=1)) == list(range(10))

    table.project.run("erase", "--where", "id < 10 OR id = 15")
    left = [id for id in range(10, 60) if id != 15]
    assert ids(table.config) == left
    assert ids(table.config, commit=second["commit"]) == left[:19]


def test_a_commit_inside_a_row_group_is_exact_for_every_reader_and_the_present_columns(table):
    table.add(5)
    commits = table.commits()
    table.project.run("upkeep")
    [file] = headrace.dataset(table.config).get_fragments()
    assert file.num_row_groups == 1
    for columns in [
        {"id": "int64", "label": "int64"},
        {"id": "int64", "label": "int64", "x": "float32"},
    ]:
        table.project.write("headrace.toml", {**CONFIG, "columns": columns})
        table.project.run("schema", "--apply")

    for commit, count in zip(commits, [10, 30, 60, 65], strict=True):
        clicks = headrace.dataset(table.config, commit=commit["commit"])
        assert clicks.count_rows() == count
        assert clicks.to_table(["id", "x"]).to_pydict() == {
            "id": list(range(count)),
            "x": [None] * count,
        }
        assert duckdb.sql("SELECT sum(label) FROM clicks").fetchall() == [(count // 2,)]
        frame = pl.scan_pyarrow_dataset(clicks).filter(pl.col("id") >= 8).collect()
        assert frame["id"].to_list() == list(range(8, count))


def test_a_filter_finds_a_nan_inside_a_row_group(make_project):
    project = make_project({"table": {"name": "t"}, "columns": {"x": "float32"}})
    for name, values in [("first.parquet", [0, math.nan, 0]), ("second.parquet", [1])]:
        pq.write_table(pa.table({"x": pa.array(values, pa.float32())}), project.folder / name)
        project.run("import", name)
    first = NumberedTable(project).commits()[0]["commit"]
    project.run("upkeep")
    rows = headrace.dataset(project.config, commit=first)
    assert rows.count_rows(filter=pc.field("x") != pa.scalar(0, pa.float32())) == 1


def test_old_rows_have_the_present_columns(table):
    def apply(**columns):
        table.project.write("headrace.toml", {**CONFIG, "columns": columns})
        table.project.run("schema", "--apply")

    apply(id="int64", label="int64")
    apply(id="int64", label="int64", x="string")
    table.project.run("import", table.project.write("new.csv", "id,label,x\n60,1,new\n"))
    clicks = headrace.dataset(table.config)
    assert clicks.schema.field("label").type == pa.int64()
    assert clicks.to_table()["x"].to_pylist() == [None] * 60 + ["new"]
    assert duckdb.sql("SELECT count(*) FROM clicks WHERE x IS NULL").fetchall() == [(60,)]


def test_a_table_on_s3(make_project, minio, monkeypatch):
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    # The variable for S3 alone comes first, for pyarrow as for Headrace.
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    config = {**CONFIG, "table": {"name": "remote", "store": minio.new_store()}}
    table = NumberedTable(make_project(config)).add(10, 20)
    assert headrace.dataset(table.config).to_table(COLUMNS).to_pylist() == rows(range(30))


def test_queries_that_stop_early_do_not_deadlock(table):
    for _ in range(30):
        clicks = duckdb.connect().register("clicks", headrace.dataset(table.config))
        first = pa.table(clicks.sql("SELECT id FROM clicks LIMIT 1"))
        assert first.to_pydict() == {"id": [0]}


def test_a_swapped_file_is_an_error(table):
    clicks = headrace.dataset(table.config)
    first, second, _ = map(Path, clicks.files)
    second.write_bytes(first.read_bytes())
    with pytest.raises(OSError, match=second.name):
        clicks.to_table()
    with pytest.raises(headrace.HeadraceError, match=second.name):
        headrace.dataset(table.config)


def test_mistakes_are_named(table, make_project):
    with pytest.raises(headrace.HeadraceError, match="999"):
        headrace.dataset(table.config, commit=999)
    with pytest.raises(headrace.InvalidError, match="not -1"):
        headrace.dataset(table.config, commit=-1)
    with pytest.raises(headrace.InvalidError, match="time zone"):
        headrace.dataset(table.config, as_of=datetime(2026, 1, 1))
    with pytest.raises(headrace.InvalidError, match=r"absent\.toml"):
        headrace.dataset(table.project.folder / "absent.toml")
    other_keys = make_project(CONFIG).folder / "keys.toml"
    table.project.write("keys.toml", other_keys.read_bytes())
    with pytest.raises(headrace.HeadraceError, match="wrong key"):
        headrace.dataset(table.config)
